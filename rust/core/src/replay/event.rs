//! The JSON of a history, read in place. Only the fields that replay uses are kept.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Error;

/// A field that may hold any JSON, since events that we do not know may reuse its name.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Field<'a> {
    pub fn json(self) -> Option<&'a str> {
        self.0.map(RawValue::get)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub fn text(self) -> Option<Cow<'a, str>> {
        let json = self.json()?;
        let inner = json.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            serde_json::from_str(json).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    pub fn is(self, text: &str) -> bool {
        self.text().is_some_and(|own| own == text)
    }

    pub fn number<T: std::str::FromStr>(self) -> Option<T> {
        self.json()?.parse().ok()
    }

    /// Microseconds since the Unix epoch.
    pub fn time(self) -> Result<Option<i64>, Error> {
        let Some(text) = self.text() else {
            return Ok(None);
        };
        match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Some(time.as_microsecond())),
            Err(error) => Err(Error::Malformed(format!("a bad timestamp: {error}"))),
        }
    }

    /// The blob of a payload field, which is an envelope or the bare blob.
    pub fn blob(self, codec: Field<'a>) -> Result<Option<Box<str>>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        struct Envelope<'a> {
            codec: Field<'a>,
            blob: Field<'a>,
            external_storage: Field<'a>,
            external_payload: Field<'a>,
        }

        let Some(json) = self.json() else {
            return Ok(None);
        };
        let (blob, codec) = if json.starts_with('"') {
            (self, codec)
        } else {
            let envelope: Envelope = serde_json::from_str(json)?;
            let external = envelope.external_storage.or(envelope.external_payload);
            if external.json().is_some() {
                return Err(Error::Unsupported(
                    "external payload storage is not supported: keep payloads inline".into(),
                ));
            }
            (envelope.blob, envelope.codec)
        };
        match codec.json() {
            Some(name) if !codec.is("avro") => Err(Error::Unsupported(format!(
                "unsupported_payload_codec: {name}; the only codec is \"avro\""
            ))),
            _ => Ok(blob.text().map(Into::into)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Payload<'a> {
    pub sequence: Field<'a>,
    pub workflow_sequence: Field<'a>,
    pub payload_codec: Field<'a>,
    pub arguments: Field<'a>,
    pub result: Field<'a>,
    pub output: Field<'a>,

    pub workflow_instance_id: Field<'a>,
    pub workflow_run_id: Field<'a>,
    pub declared_signals: Field<'a>,
    pub command: Field<'a>,

    pub activity_type: Field<'a>,
    pub child_workflow_type: Field<'a>,
    pub workflow_type: Field<'a>,
    pub delay_seconds: Field<'a>,
    pub timer_kind: Field<'a>,
    pub fire_at: Field<'a>,
    pub condition_wait_id: Field<'a>,
    pub signal_name: Field<'a>,
    pub update_id: Field<'a>,
    pub update_name: Field<'a>,

    pub change_id: Field<'a>,
    pub version: Field<'a>,
    pub min_supported: Field<'a>,
    pub max_supported: Field<'a>,

    pub endpoint_name: Field<'a>,
    pub service_name: Field<'a>,
    pub operation_name: Field<'a>,
    pub operation_mode: Field<'a>,
    pub wait_for: Field<'a>,
    pub service_call_id: Field<'a>,
    pub response_payload: Field<'a>,
    pub status: Field<'a>,
    pub outcome: Field<'a>,

    pub message: Field<'a>,
    pub exception: Field<'a>,
    pub exception_type: Field<'a>,
    pub exception_class: Field<'a>,
    pub timeout_kind: Field<'a>,

    pub parallel_group_id: Field<'a>,
    pub parallel_group_kind: Field<'a>,
    pub parallel_group_base_sequence: Field<'a>,
    pub parallel_group_size: Field<'a>,
    pub parallel_group_index: Field<'a>,
    pub parallel_group_path: Field<'a>,
}

impl Payload<'_> {
    pub fn step(&self) -> Option<u64> {
        let step = self.sequence.or(self.workflow_sequence).number::<u32>();
        step.filter(|&step| step > 0).map(u64::from)
    }

    /// The fields that describe a failure or a service call, as a JSON object.
    pub fn report(&self) -> Box<str> {
        let fields = [
            ("message", self.message),
            ("exception", self.exception),
            ("exception_type", self.exception_type),
            ("exception_class", self.exception_class),
            ("timeout_kind", self.timeout_kind),
            ("service_call_id", self.service_call_id),
            ("response_payload", self.response_payload),
            ("status", self.status),
            ("outcome", self.outcome),
        ];
        let members: Vec<String> = fields
            .iter()
            .filter_map(|(name, field)| Some(format!("\"{name}\":{}", field.json()?)))
            .collect();
        format!("{{{}}}", members.join(",")).into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Event<'a> {
    pub sequence: Option<u64>,
    pub event_type: Field<'a>,
    pub r#type: Field<'a>,
    pub recorded_at: Field<'a>,
    pub timestamp: Field<'a>,
    #[serde(deserialize_with = "object_or_empty")]
    pub payload: Payload<'a>,
}

/// PHP writes an empty object as `[]`.
fn object_or_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    struct Object<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Object<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(map))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<T, A::Error> {
            match seq.next_element::<IgnoredAny>()? {
                None => Ok(T::default()),
                Some(_) => Err(A::Error::custom("expected an object, found a list")),
            }
        }

        fn visit_unit<E>(self) -> Result<T, E> {
            Ok(T::default())
        }
    }

    deserializer.deserialize_any(Object(PhantomData))
}

/// What a task or an export bundle says of its run, beside the events.
#[derive(Default)]
pub(super) struct Header<'a> {
    pub workflow_id: Field<'a>,
    pub run_id: Field<'a>,
    pub arguments: Field<'a>,
}

/// Read a poll response, a task, a history page, an export bundle or a list of events.
/// Each event goes to `sink` as soon as it is read, so memory does not grow with their number.
pub(super) fn read<'a>(
    bytes: &'a [u8],
    sink: &mut dyn FnMut(&Event<'a>) -> Result<(), Error>,
) -> Result<Header<'a>, Error> {
    let text = std::str::from_utf8(bytes).map_err(|error| Error::Malformed(error.to_string()))?;
    let mut reader = Reader {
        sink,
        header: Header::default(),
        found_events: false,
        refusal: None,
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let outcome = json.deserialize_any(&mut reader).and_then(|()| json.end());
    if let Some(refusal) = reader.refusal {
        return Err(refusal);
    }
    outcome?;
    if !reader.found_events {
        return Err(Error::Malformed(
            "it has neither `history_events` nor `events`".into(),
        ));
    }
    Ok(reader.header)
}

struct Reader<'a, 's> {
    sink: &'s mut dyn FnMut(&Event<'a>) -> Result<(), Error>,
    header: Header<'a>,
    found_events: bool,
    /// The sink's own error, which serde can carry only as text.
    refusal: Option<Error>,
}

impl<'a> serde::de::DeserializeSeed<'a> for &mut Reader<'a, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Reader<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events, or an object that holds one")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut events: A) -> Result<(), A::Error> {
        self.found_events = true;
        while let Some(event) = events.next_element::<Event<'a>>()?.as_ref() {
            if let Err(error) = (self.sink)(event) {
                self.refusal = Some(error);
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "snake_case")]
        enum Key {
            Task,
            HistoryEvents,
            Events,
            WorkflowId,
            RunId,
            Arguments,
            WorkflowArguments,
            Payloads,
            #[serde(other)]
            Other,
        }

        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        struct Payloads<'a> {
            #[serde(deserialize_with = "object_or_empty")]
            arguments: Exported<'a>,
        }

        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        struct Exported<'a> {
            data: Field<'a>,
        }

        while let Some(key) = map.next_key()? {
            match key {
                Key::Task | Key::HistoryEvents | Key::Events => map.next_value_seed(&mut *self)?,
                Key::WorkflowId => self.header.workflow_id = map.next_value()?,
                Key::RunId => self.header.run_id = map.next_value()?,
                Key::Arguments | Key::WorkflowArguments => {
                    self.header.arguments = map.next_value()?;
                }
                Key::Payloads => {
                    self.header.arguments = map.next_value::<Payloads>()?.arguments.data;
                }
                Key::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
