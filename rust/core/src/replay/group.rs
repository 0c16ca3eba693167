//! Parallel groups: where a leaf stands in each group around it.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;

use super::Error;
use super::event::Payload;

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

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow, rename = "parallel_group_id")]
    id: Cow<'a, str>,
    #[serde(borrow, rename = "parallel_group_kind")]
    kind: Cow<'a, str>,
    #[serde(rename = "parallel_group_base_sequence")]
    base: u64,
    #[serde(rename = "parallel_group_size")]
    size: u32,
    #[serde(rename = "parallel_group_index")]
    index: u32,
}

impl Entry<'_> {
    fn level(&self, step: u64) -> Option<Level> {
        let kind = GroupKind::parse(&self.kind)?;
        let numbers = self.id.strip_prefix(kind.prefix())?.strip_prefix(':')?;
        let (base, size) = numbers.split_once(':')?;
        let sound = base.parse() == Ok(self.base)
            && size.parse() == Ok(self.size)
            && self.base > 0
            && self.index < self.size
            && self.size <= MAX_LEAVES
            && self.base.checked_add(self.index.into()) == Some(step);
        sound.then_some(Level {
            kind,
            size: self.size,
            index: self.index,
        })
    }
}

/// The checked path of an event at `step`, outermost group first; empty if it has none.
pub(super) fn recorded_path(payload: &Payload, step: u64) -> Result<Vec<Level>, Error> {
    let any_own = (payload.parallel_group_id)
        .or(payload.parallel_group_kind)
        .or(payload.parallel_group_base_sequence)
        .or(payload.parallel_group_size)
        .or(payload.parallel_group_index);
    let listed = payload.parallel_group_path.json().filter(|&it| it != "[]");
    if any_own.json().is_none() && listed.is_none() {
        return Ok(Vec::new());
    }
    let read = || {
        let own = match any_own.json() {
            Some(_) => Some(own_entry(payload)?.level(step)?),
            None => None,
        };
        let Some(listed) = listed else {
            return Some(vec![own?]);
        };
        let entries: Vec<Entry> = serde_json::from_str(listed).ok()?;
        let path: Vec<Level> = entries
            .iter()
            .map(|entry| entry.level(step))
            .collect::<Option<_>>()?;
        let nested = path.is_sorted_by(|outer, inner| outer.contains(*inner));
        (nested && own.is_none_or(|own| path.last() == Some(&own))).then_some(path)
    };
    read().ok_or_else(|| {
        let what = "group fields whose id, kind, bounds or path do not fit the step";
        Error::corrupt("parallel_group_metadata_invalid", step, what)
    })
}

fn own_entry<'a>(payload: &Payload<'a>) -> Option<Entry<'a>> {
    Some(Entry {
        id: payload.parallel_group_id.text()?,
        kind: payload.parallel_group_kind.text()?,
        base: payload.parallel_group_base_sequence.number()?,
        size: payload.parallel_group_size.number()?,
        index: payload.parallel_group_index.number()?,
    })
}

/// A group of one leaf only fences its command, so it matches a step in no group.
pub(super) fn significant(path: &[Level]) -> &[Level] {
    match path.first() {
        Some(outer) if outer.size > 1 => path,
        _ => &[],
    }
}
