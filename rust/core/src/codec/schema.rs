//! The one schema that every payload is written under.

use std::error::Error;

use apache_avro::Schema;
use apache_avro::rabin::Rabin;
use serde_json::Value;

/// The schema of `durable_workflow.protocol.Value`, as JSON.
pub const SCHEMA: &str = include_str!("value.avsc");

/// The Avro single-object marker, then the fingerprint of [`SCHEMA`].
///
/// A constant spares every process the parsing of the schema; a test derives it again.
pub const HEADER: [u8; 10] = [0xC3, 0x01, 0xE2, 0xA3, 0x3D, 0xFF, 0x55, 0x80, 0x22, 0x37];

/// Positions in the schema's union.
pub(super) mod branch {
    pub const NULL: i64 = 0;
    pub const BOOLEAN: i64 = 1;
    pub const LONG: i64 = 2;
    pub const DOUBLE: i64 = 3;
    pub const BYTES: i64 = 4;
    pub const STRING: i64 = 5;
    pub const ARRAY: i64 = 6;
    pub const MAP: i64 = 7;
}

/// The CRC-64-AVRO of a schema's canonical form, in the byte order of a frame.
pub fn fingerprint(schema_json: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut schema = serde_json::from_str(schema_json)?;
    strip(&mut schema)?;
    Ok(Schema::parse(schema)?.fingerprint::<Rabin>().bytes)
}

/// Drops the attributes that a canonical form leaves out. Left to itself, apache-avro lets a
/// logical type change the fingerprint, and panics on a custom attribute named, say, `size`.
fn strip(schema: &mut Value) -> Result<(), &'static str> {
    let attributes = match schema {
        Value::Array(union) => return union.iter_mut().try_for_each(strip),
        Value::Object(attributes) => attributes,
        _ => return Ok(()),
    };
    let kept: &[&str] = match attributes.get("type").and_then(Value::as_str) {
        Some("record") => &["name", "namespace", "fields"],
        Some("enum") => &["name", "namespace", "symbols"],
        Some("fixed") => &["name", "namespace", "size"],
        Some("array") => &["items"],
        Some("map") => &["values"],
        _ => &[],
    };
    attributes.retain(|key, _| key == "type" || kept.contains(&key.as_str()));
    for (key, value) in attributes {
        match (key.as_str(), value) {
            ("fields", Value::Array(fields)) => {
                for field in fields.iter_mut().filter_map(Value::as_object_mut) {
                    field.retain(|key, _| key == "name" || key == "type");
                    field.get_mut("type").map_or(Ok(()), strip)?;
                }
            }
            ("size", size) if !size.is_i64() => return Err("a size is a 64-bit integer"),
            (_, value) => strip(value)?,
        }
    }
    Ok(())
}
