//! The base64 text around a frame. The SIMD instructions are chosen at run time.

use std::mem::MaybeUninit;

use base64_simd::{Out, STANDARD};

use super::{DecodeError, Fault};

/// The length of the blob for a frame of `size` bytes.
pub fn encoded_len(size: usize) -> usize {
    size.div_ceil(3) * 4
}

/// Fills `blob`, which is [`encoded_len`] long, with ASCII.
pub fn encode(frame: &[u8], blob: &mut [MaybeUninit<u8>]) {
    let _ = STANDARD.encode(frame, Out::from_uninit_slice(blob));
}

/// Replaces the contents of `frame` with the bytes that `blob` spells.
pub fn decode(blob: &[u8], max_size: usize, frame: &mut Vec<u8>) -> Result<(), DecodeError> {
    if blob.is_empty() {
        return Err(DecodeError::Empty);
    }
    let size = STANDARD.decoded_length(blob).map_err(|_| diagnose(blob))?;
    if size > max_size {
        return Err(DecodeError::TooLarge { size, max_size });
    }
    frame.clear();
    frame
        .try_reserve_exact(size)
        .map_err(|_| DecodeError::Datum {
            fault: Fault::OutOfMemory,
            offset: 0,
        })?;
    STANDARD
        .decode_append(blob, frame)
        .or_else(|_| decode_with_spare_bits(blob, frame))
}

/// Every official SDK ignores the unused bits of the last character, and strict base64 does not.
#[cold]
fn decode_with_spare_bits(blob: &[u8], frame: &mut Vec<u8>) -> Result<(), DecodeError> {
    let (body, last) = blob.split_at(blob.len() - 4);
    if body.ends_with(b"=") || last.iter().any(u8::is_ascii_whitespace) {
        return Err(diagnose(blob));
    }
    STANDARD
        .decode_append(body, frame)
        .map_err(|_| diagnose(blob))?;
    frame.extend(base64_simd::forgiving_decode_to_vec(last).map_err(|_| diagnose(blob))?);
    Ok(())
}

#[cold]
fn diagnose(blob: &[u8]) -> DecodeError {
    if let Some(b'0'..=b'9' | b'{' | b'[' | b'"' | b'-' | b't' | b'f' | b'n') =
        blob.trim_ascii_start().first()
    {
        return DecodeError::LooksLikeJson;
    }
    let in_alphabet = |c: &&u8| c.is_ascii_alphanumeric() || matches!(c, b'+' | b'/');
    DecodeError::NotBase64 {
        offset: blob.iter().take_while(in_alphabet).count(),
    }
}
