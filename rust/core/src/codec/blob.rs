//! The base64 text around a frame. The SIMD instructions are chosen at run time.
//!
//! Each direction has the crate that is faster at it: `base64-simd` encodes, and can write to
//! uninitialised memory; `base64` decodes large blobs twice as fast.

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{Simd, general_purpose};

use super::{DecodeError, Fault};

/// Every official SDK ignores the unused bits of the last character.
static DECODER: LazyLock<Simd> =
    LazyLock::new(|| Simd::standard(general_purpose::PAD.with_decode_allow_trailing_bits(true)));

/// The length of the blob for a frame of `size` bytes.
pub fn encoded_len(size: usize) -> usize {
    size.div_ceil(3) * 4
}

/// Fills `blob`, which is [`encoded_len`] long, with ASCII.
pub fn encode(frame: &[u8], blob: &mut [MaybeUninit<u8>]) {
    let _ = base64_simd::STANDARD.encode(frame, base64_simd::Out::from_uninit_slice(blob));
}

/// Replaces the contents of `frame` with the bytes that `blob` spells.
pub fn decode(blob: &[u8], max_size: usize, frame: &mut Vec<u8>) -> Result<(), DecodeError> {
    let padding = match blob {
        [] => return Err(DecodeError::Empty),
        [.., b'=', b'='] => 2,
        [.., b'='] => 1,
        _ => 0,
    };
    let size = blob.len().div_ceil(4) * 3 - padding;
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
    frame.resize(size, 0);
    DECODER
        .decode_slice(blob, frame)
        .map(drop)
        .map_err(|_| diagnose(blob))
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
