//! The Avro Value wire format: `base64(C3 01 || fingerprint || datum)`.
//!
//! Nothing here knows what a value is made of. [`Writer`] takes one piece at a time, and [`read`]
//! hands each piece to a [`Builder`], so no tree stands between the bytes and the caller's objects.

pub mod blob;
mod error;
mod reader;
mod schema;
#[cfg(target_arch = "x86_64")]
pub mod text;
mod writer;

pub use error::{DecodeError, Fault};
pub use reader::{Builder, read};
pub use schema::{HEADER, SCHEMA, fingerprint};
pub use writer::{Overflow, Writer};

/// How many arrays and maps may enclose each other, in both directions.
pub const MAX_DEPTH: usize = 512;

/// The default bound on one frame, counted before base64.
pub const DEFAULT_MAX_SIZE: usize = 256 << 20;
