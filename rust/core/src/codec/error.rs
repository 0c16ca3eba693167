//! Why a blob cannot be decoded.

use std::fmt;

use super::MAX_DEPTH;

/// What is wrong inside a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Truncated,
    /// A length or count is negative, or more than the bytes left could hold.
    ImpossibleLength,
    UnknownBranch,
    InvalidBoolean,
    InvalidVarint,
    InvalidUtf8,
    NonFinite,
    TrailingBytes,
    TooDeep,
    OutOfMemory,
}

/// Its text starts with the protocol's error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Empty,
    LooksLikeJson,
    /// The offset counts characters of the blob.
    NotBase64 {
        offset: usize,
    },
    TooLarge {
        size: usize,
        max_size: usize,
    },
    NoHeader,
    UnknownSchema {
        fingerprint: [u8; 8],
    },
    /// The offset counts bytes of the frame, from its marker.
    Datum {
        fault: Fault,
        offset: usize,
    },
}

const FRAMING: &str = "invalid_payload_framing";

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Empty => write!(f, "{FRAMING}: the blob is empty"),
            Self::LooksLikeJson => write!(
                f,
                "{FRAMING}: the blob's characters look like JSON, but a payload is Avro in base64"
            ),
            Self::NotBase64 { offset } => write!(
                f,
                "{FRAMING}: cannot base64-decode the blob at offset {offset}; \
                 it must be padded, with no whitespace"
            ),
            Self::TooLarge { size, max_size } => write!(
                f,
                "payload_too_large: the blob holds {size} bytes, and the limit is {max_size}"
            ),
            Self::NoHeader => write!(
                f,
                "{FRAMING}: expected the marker c301 and an 8-byte fingerprint at byte offset 0"
            ),
            Self::UnknownSchema { fingerprint } => write!(
                f,
                "unsupported_payload_schema: unknown fingerprint {:016x} at byte offset 2",
                u64::from_be_bytes(fingerprint)
            ),
            Self::Datum { fault, offset } => write!(f, "{fault} at byte offset {offset}"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Callers of the official codec match on "truncated", "malformed" and the like.
        let cause = match self {
            Self::Truncated => "truncated datum: it ends inside the value",
            Self::ImpossibleLength => "truncated datum: the bytes left cannot hold the length",
            Self::UnknownBranch => "malformed datum: no such union branch",
            Self::InvalidBoolean => "malformed datum: a boolean that is neither 0 nor 1",
            Self::InvalidVarint => "malformed datum: a number of more than 64 bits",
            Self::InvalidUtf8 => "malformed datum: invalid UTF-8 in the string",
            Self::NonFinite => "unknown named Value branch: a double that is not finite",
            Self::TrailingBytes => "trailing bytes after the datum",
            Self::TooDeep => return write!(f, "nesting_too_deep: more than {MAX_DEPTH} levels"),
            Self::OutOfMemory => return write!(f, "out of memory"),
        };
        write!(f, "{FRAMING}: {cause}")
    }
}

impl std::error::Error for DecodeError {}
