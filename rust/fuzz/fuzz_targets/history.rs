//! The history parser and the matcher.
//!
//! Input that starts like JSON is read as it is. Any other input is a script of well-formed events
//! and of requests, which reaches the matcher's states far sooner than mutated text would.

#![no_main]

use arbitrary::{Arbitrary, Unstructured};
use durable_fast_core::replay::{
    Error, GroupKind, InputKind, Level, Matcher, Shape, StepKind, Version,
};
use libfuzzer_sys::fuzz_target;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const EVENT_TYPES: &str = "WorkflowStarted ActivityScheduled ActivityCompleted ActivityFailed \
    TimerScheduled TimerFired TimerCancelled ChildWorkflowScheduled ChildRunCompleted \
    ChildRunFailed ServiceCallStarted ServiceCallCompleted SideEffectRecorded \
    VersionMarkerRecorded SearchAttributesUpserted MemoUpserted ConditionWaitOpened \
    ConditionWaitTimedOut SignalReceived UpdateAccepted UpdateApplied UpdateCompleted \
    WorkflowCompleted WorkflowCancelled";
const NAMES: [&str; 2] = ["1", "2"];
const GROUPS: [GroupKind; 4] = [
    GroupKind::Activity,
    GroupKind::Child,
    GroupKind::Timer,
    GroupKind::Mixed,
];
const STEPS: [StepKind; 5] = [
    StepKind::Activity,
    StepKind::Timer,
    StepKind::Child,
    StepKind::Service,
    StepKind::SearchAttributes,
];

#[derive(Arbitrary)]
enum Action {
    Read(Vec<Event>),
    Request { kind: u8, name: bool, path: Path },
    SideEffect,
    Version { name: bool },
    Feed,
}

#[derive(Arbitrary)]
struct Event {
    kind: u8,
    number: Option<u8>,
    step: u8,
    name: bool,
    of_a_wait: bool,
    path: Path,
}

#[derive(Arbitrary)]
struct Path([Option<(u8, u8)>; 2]);

impl Path {
    fn levels(&self) -> Vec<Level> {
        let level = |&(kind, place): &(u8, u8)| Level {
            kind: GROUPS[usize::from(kind) % GROUPS.len()],
            size: u32::from(place >> 4),
            index: u32::from(place & 15),
        };
        self.0.iter().flatten().map(level).collect()
    }
}

impl Event {
    fn json(&self) -> Value {
        let (step, name) = (u64::from(self.step % 16), NAMES[usize::from(self.name)]);
        let entry = |level: Level| {
            json!({
                "parallel_group_id": level.id(step),
                "parallel_group_kind": level.kind.name(),
                "parallel_group_base_sequence": level.base(step),
                "parallel_group_size": level.size,
                "parallel_group_index": level.index,
            })
        };
        json!({
            "sequence": self.number,
            "event_type": EVENT_TYPES.split(' ').cycle().nth(self.kind.into()),
            "payload": {
                "sequence": step, "result": name, "delay_seconds": 1,
                "activity_type": name, "signal_name": name, "update_id": name, "update_name": name,
                "change_id": name, "version": 1, "min_supported": 1, "max_supported": 2,
                "timer_kind": self.of_a_wait.then_some("condition_timeout"),
                "parallel_group_path": Vec::from_iter(self.path.levels().into_iter().map(entry)),
            },
        })
    }
}

fn act(matcher: &mut Matcher, action: &Action) -> Result<(), Error> {
    let before = matcher.requested();
    match action {
        Action::Read(events) => {
            matcher.read(
                Value::from_iter(events.iter().map(Event::json))
                    .to_string()
                    .as_bytes(),
            )?;
        }
        Action::Request { kind, name, path } => {
            let shape = Shape {
                kind: STEPS[usize::from(*kind) % STEPS.len()],
                detail: Some(NAMES[usize::from(*name)].into()),
                path: path.levels(),
            };
            assert_eq!(matcher.request(shape)?, before);
        }
        Action::SideEffect => {
            if matcher.replay_side_effect()?.is_none() {
                assert_eq!(matcher.add_side_effect(NAMES[0]), before);
            }
        }
        Action::Version { name } => {
            let version = matcher.request_version(NAMES[usize::from(*name)], 1);
            assert_eq!(matcher.requested() == before, version == Version::Legacy);
        }
        Action::Feed => {
            let mut last = 0;
            while let Some(input) = matcher.next_input() {
                assert!(std::mem::replace(&mut last, input.sequence) < input.sequence);
                if let InputKind::Completed { step, .. } | InputKind::Reported { step, .. } =
                    input.kind
                {
                    let position = matcher.position(step).expect("an input names a known step");
                    assert_eq!(matcher.step(position), Some((step, false)));
                }
                if let InputKind::Reported { report, .. } = &input.kind {
                    serde_json::from_str::<&RawValue>(report).expect("a report is JSON");
                }
            }
        }
    }
    Ok(())
}

fn run(data: &[u8]) -> Result<(), Error> {
    let mut matcher = Matcher::default();
    if let [b'[' | b'{', ..] = data {
        matcher.read(data)?;
        serde_json::from_slice::<&RawValue>(data).expect("whatever is read is JSON");
    } else {
        for action in
            Vec::<Action>::arbitrary_take_rest(Unstructured::new(data)).unwrap_or_default()
        {
            act(&mut matcher, &action)?;
        }
    }
    act(&mut matcher, &Action::Feed)?;
    for position in 0..matcher.recorded() {
        let (number, _) = matcher
            .step(position)
            .expect("a recorded position has a step");
        assert_eq!(matcher.position(number), Some(position));
    }
    assert!(matcher.history().open_children <= matcher.recorded());
    matcher.finish("the end")
}

fuzz_target!(|data: &[u8]| {
    if let Err(error) = run(data) {
        assert!(!error.to_string().is_empty());
    }
});
