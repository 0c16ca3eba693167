//! The parts of durable_fast that need no Python: the payload codec and the replay matcher.

pub mod codec;
pub mod replay;

/// The CRC-64/XZ checksum that guards a stored journal record.
pub fn checksum(record: &[u8]) -> u64 {
    let mut digest = crc64fast::Digest::new();
    digest.write(record);
    digest.sum64()
}
