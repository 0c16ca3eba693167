//! Why a history cannot be replayed.

use std::fmt;

#[derive(Debug, PartialEq)]
pub enum Error {
    /// The bytes are not a history.
    Malformed(String),
    /// The history uses something that this package does not implement.
    Unsupported(String),
    Mismatch(Box<Mismatch>),
}

/// History and code disagree, or history disagrees with itself.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    /// The protocol's code. A plain difference of kind or detail has none.
    pub reason: Option<&'static str>,
    /// The step at which they part.
    pub sequence: Option<u64>,
    pub recorded: String,
    /// `None` if the fault lies in the history alone.
    pub requested: Option<String>,
}

impl Error {
    pub(super) fn differs(
        reason: Option<&'static str>,
        sequence: u64,
        recorded: impl ToString,
        requested: impl ToString,
    ) -> Self {
        Self::Mismatch(Box::new(Mismatch {
            reason,
            sequence: Some(sequence),
            recorded: recorded.to_string(),
            requested: Some(requested.to_string()),
        }))
    }

    pub(super) fn corrupt(
        reason: &'static str,
        sequence: impl Into<Option<u64>>,
        recorded: impl ToString,
    ) -> Self {
        Self::Mismatch(Box::new(Mismatch {
            reason: Some(reason),
            sequence: sequence.into(),
            recorded: recorded.to_string(),
            requested: None,
        }))
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(reason) = self.reason {
            write!(f, "{reason}: ")?;
        }
        if let Some(sequence) = self.sequence {
            write!(f, "at step {sequence}, ")?;
        }
        write!(f, "history holds {}", self.recorded)?;
        match &self.requested {
            Some(requested) => write!(f, ", but the code asked for {requested}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(cause) => write!(f, "not a readable history: {cause}"),
            Self::Unsupported(cause) => f.write_str(cause),
            Self::Mismatch(mismatch) => mismatch.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
