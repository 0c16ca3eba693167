//! The Avro Value wire format.
