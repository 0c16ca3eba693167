//! Long text, between UTF-8 and the arrays of code points that Python stores, with AVX2.
//!
//! Converting one character at a time mispredicts a branch wherever the script changes. Here eight
//! are converted at once, each in a 32-bit lane, and a table of shuffles closes the gaps. Without
//! AVX2 the constructors give none, and the caller converts in its own way.

mod from_utf8;
mod to_utf8;

use std::arch::x86_64::*;
use std::mem::{MaybeUninit, transmute};

pub use from_utf8::Utf8;
pub use to_utf8::CodePoints;

/// Runs of this many ASCII characters are copied, not converted.
const RUN: usize = 32;

fn supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")
}

/// A code point in one, two or four bytes.
pub trait CodePoint: Copy + From<u8> + Into<u32> + private::Sealed {
    fn truncate(value: u32) -> Self;
}

mod private {
    /// The vector loads and stores rely on there being just these three widths.
    pub trait Sealed {}
}

macro_rules! code_points {
    ($($width:ty),*) => {$(
        impl private::Sealed for $width {}
        impl CodePoint for $width {
            fn truncate(value: u32) -> Self {
                value as Self
            }
        }
    )*};
}
code_points!(u8, u16, u32);

#[target_feature(enable = "avx2")]
#[inline]
fn load<C: CodePoint>(text: &[C; 8]) -> __m256i {
    let at = text.as_ptr();
    // SAFETY: each arm reads eight items of its width.
    unsafe {
        match size_of::<C>() {
            1 => _mm256_cvtepu8_epi32(_mm_loadl_epi64(at.cast())),
            2 => _mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast())),
            _ => _mm256_loadu_si256(at.cast()),
        }
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn store<C: CodePoint>(lanes: __m256i, text: &mut [MaybeUninit<C>; 8]) {
    let at = text.as_mut_ptr();
    let halves = _mm_packus_epi32(
        _mm256_castsi256_si128(lanes),
        _mm256_extracti128_si256::<1>(lanes),
    );
    // SAFETY: each arm writes eight items of its width.
    unsafe {
        match size_of::<C>() {
            1 => _mm_storel_epi64(at.cast(), _mm_packus_epi16(halves, halves)),
            2 => _mm_storeu_si128(at.cast(), halves),
            _ => _mm256_storeu_si256(at.cast(), lanes),
        }
    }
}

const fn vector(bytes: [u8; 16]) -> __m128i {
    // SAFETY: any sixteen bytes are a vector.
    unsafe { transmute(bytes) }
}
