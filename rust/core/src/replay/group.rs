//! Parallel groups: where a leaf stands in each group around it.

use std::fmt;

use super::Error;
use super::event::{GroupEntry, Payload};
use super::json::Reader;

const MAX_LEAVES: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    Activity,
    Child,
    Timer,
    Mixed,
}

impl GroupKind {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Activity, Self::Child, Self::Timer, Self::Mixed]
            .into_iter()
            .find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Activity => "activity",
            Self::Child => "child",
            Self::Timer => "timer",
            Self::Mixed => "mixed",
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Activity => "parallel-activities",
            Self::Child => "parallel-children",
            Self::Timer => "parallel-timers",
            Self::Mixed => "parallel-calls",
        }
    }
}

/// A leaf's place in one group. The base and the id follow from the leaf's step, so a path
/// of levels can be compared whatever numbers the server gave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub kind: GroupKind,
    pub size: u32,
    pub index: u32,
}

impl Level {
    pub fn base(self, step: u64) -> u64 {
        step.saturating_sub(self.index.into())
    }

    pub fn id(self, step: u64) -> String {
        format!("{}:{}:{}", self.kind.prefix(), self.base(step), self.size)
    }

    fn contains(self, inner: Self) -> bool {
        inner.index <= self.index && inner.size - inner.index <= self.size - self.index
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (place, kind) = (u64::from(self.index) + 1, self.kind.name());
        write!(f, "leaf {place} of {} ({kind} group)", self.size)
    }
}

/// The level that five group fields describe, if they fit each other and the step.
fn level(entry: &GroupEntry, step: u64) -> Option<Level> {
    let kind = GroupKind::parse(&entry.parallel_group_kind.text()?)?;
    let base: u64 = entry.parallel_group_base_sequence.number()?;
    let size: u32 = entry.parallel_group_size.number()?;
    let index: u32 = entry.parallel_group_index.number()?;
    let id = entry.parallel_group_id.text()?;
    let numbers = id.strip_prefix(kind.prefix())?.strip_prefix(':')?;
    let numbers = numbers.strip_prefix(entry.parallel_group_base_sequence.json()?)?;
    let sound = numbers.strip_prefix(':') == entry.parallel_group_size.json()
        && base > 0
        && index < size
        && size <= MAX_LEAVES
        && base.checked_add(index.into()) == Some(step);
    sound.then_some(Level { kind, size, index })
}

/// The checked path of an event at `step`, outermost group first; empty if it has none.
pub(super) fn recorded_path(payload: &Payload, step: u64) -> Result<Vec<Level>, Error> {
    let invalid = || {
        let what = "group fields whose id, kind, bounds or path do not fit the step";
        Error::corrupt("parallel_group_metadata_invalid", step, what)
    };
    let mut path = Vec::new();
    if let Some(listed) = payload.parallel_group_path.json() {
        let read = Reader::new(listed).items(|reader| {
            let mut entry = GroupEntry::default();
            entry.read(reader)?;
            path.push(level(&entry, step).ok_or_else(invalid)?);
            Ok(())
        });
        if read.is_err() || !path.is_sorted_by(|outer, inner| outer.contains(*inner)) {
            return Err(invalid());
        }
    }
    let own = GroupEntry {
        parallel_group_id: payload.parallel_group_id,
        parallel_group_kind: payload.parallel_group_kind,
        parallel_group_base_sequence: payload.parallel_group_base_sequence,
        parallel_group_size: payload.parallel_group_size,
        parallel_group_index: payload.parallel_group_index,
    };
    let any_own = (own.parallel_group_id)
        .or(own.parallel_group_kind)
        .or(own.parallel_group_base_sequence)
        .or(own.parallel_group_size)
        .or(own.parallel_group_index);
    if any_own.json().is_some() {
        match (level(&own, step), path.last()) {
            (Some(own), None) => path.push(own),
            (Some(own), Some(&last)) if own == last => {}
            _ => return Err(invalid()),
        }
    }
    Ok(path)
}

/// A group of one leaf only fences its command, so it matches a step in no group.
pub(super) fn significant(path: &[Level]) -> &[Level] {
    match path.first() {
        Some(outer) if outer.size > 1 => path,
        _ => &[],
    }
}
