//! The one schema that every payload is written under.

use apache_avro::Schema;
use apache_avro::rabin::Rabin;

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
pub fn fingerprint(schema_json: &str) -> Result<Vec<u8>, apache_avro::Error> {
    Ok(Schema::parse_str(schema_json)?.fingerprint::<Rabin>().bytes)
}
