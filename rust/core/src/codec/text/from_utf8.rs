//! UTF-8 to code points.

use std::arch::x86_64::*;
use std::mem::{MaybeUninit, transmute};

use super::{CodePoint, RUN, store, supported, vector};

/// Valid UTF-8, with what it takes to allocate its code points.
pub struct Utf8<'a> {
    text: &'a str,
    count: usize,
    ceiling: u32,
}

impl<'a> Utf8<'a> {
    /// Gives none without AVX2, or if `bytes` are not UTF-8.
    pub fn validate(bytes: &'a [u8]) -> Option<Self> {
        let text = supported().then(|| simdutf8::basic::from_utf8(bytes).ok())??;
        // SAFETY: the CPU has the features.
        let (count, greatest_byte) = unsafe { survey(bytes) };
        let ceiling = match greatest_byte {
            ..0x80 => 0x7F,
            0x80..0xC4 => 0xFF,
            0xC4..0xF0 => 0xFFFF,
            0xF0.. => 0x10_FFFF,
        };
        Some(Self {
            text,
            count,
            ceiling,
        })
    }

    /// The number of code points.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The least of 0x7F, 0xFF, 0xFFFF and 0x10FFFF that no code point passes.
    pub fn ceiling(&self) -> u32 {
        self.ceiling
    }

    /// Writes all of `text`, which has [`Self::count`] items wide enough for [`Self::ceiling`].
    pub fn fill<C: CodePoint>(&self, text: &mut [MaybeUninit<C>]) {
        // SAFETY: `validate` found the CPU's features.
        unsafe { convert(self.text, text) }
    }
}

/// As a signed number, a byte that starts a character is greater than this.
const LAST_CONTINUATION: i8 = 0xBF_u8.cast_signed();

#[target_feature(enable = "avx2")]
fn survey(utf8: &[u8]) -> (usize, u8) {
    let (mut count, mut greatest) = (0, 0);
    // Sums over a block fit a narrow lane.
    for block in utf8.chunks(4096) {
        let mut starts = 0_u16;
        for &byte in block {
            starts += u16::from(byte.cast_signed() > LAST_CONTINUATION);
            greatest = byte.max(greatest);
        }
        count += usize::from(starts);
    }
    (count, greatest)
}

/// The bits of the index say which of eight bytes start a character. The shuffle gives each such
/// character a lane, with the four bytes from its start on, the first of them highest.
static GATHER: [__m256i; 256] = {
    let mut table = [[0_u32; 8]; 256];
    let mut index = 0;
    while index < 256 {
        let (mut lane, mut start) = (0, 0);
        while start < 8 {
            if index >> start & 1 == 1 {
                table[index][lane] = 0x0001_0203 + 0x0101_0101 * start;
                lane += 1;
            }
            start += 1;
        }
        index += 1;
    }
    // SAFETY: any eight 32-bit numbers are a vector.
    unsafe { transmute(table) }
};

/// By the high four bits of a character's first byte: that byte's share of the code point, and
/// how many bits of the lane belong to the characters after it.
const LEAD_BITS: __m128i = vector([
    127, 127, 127, 127, 127, 127, 127, 127, 0, 0, 0, 0, 31, 31, 15, 7,
]);
const FOREIGN_BITS: __m128i = vector([18, 18, 18, 18, 18, 18, 18, 18, 0, 0, 0, 0, 12, 12, 6, 0]);

#[target_feature(enable = "avx2,popcnt")]
fn convert<C: CodePoint>(utf8: &str, mut text: &mut [MaybeUninit<C>]) {
    let mut rest = utf8.as_bytes();
    // The window holds the run, and the bytes that the last load of 16 reaches beyond it.
    while let Some(window) = rest.first_chunk::<{ RUN + 8 }>()
        && let Some(room) = text.first_chunk_mut::<RUN>()
    {
        // SAFETY: the window is longer than a vector.
        let run = unsafe { _mm256_loadu_si256(window.as_ptr().cast()) };
        let mut count = 0;
        if _mm256_movemask_epi8(run) == 0 {
            for (c, &byte) in room.iter_mut().zip(window) {
                c.write(byte.into());
            }
            count = RUN;
        } else {
            let starts = _mm256_cmpgt_epi8(run, _mm256_set1_epi8(LAST_CONTINUATION));
            for (part, starts) in _mm256_movemask_epi8(starts)
                .to_le_bytes()
                .into_iter()
                .enumerate()
            {
                // SAFETY: the last of the four parts ends with the window. Each moves `count` by
                // at most eight, in a room of 32.
                unsafe {
                    let bytes = _mm_loadu_si128(window.as_ptr().add(8 * part).cast());
                    let slots = &mut *room.as_mut_ptr().add(count).cast();
                    store::<C>(convert_eight(bytes, starts), slots);
                }
                count += starts.count_ones() as usize;
            }
        }
        (rest, text) = (&rest[RUN..], &mut text[count..]);
    }
    // The last run may have ended inside a character, which it has converted.
    let converted = rest
        .iter()
        .take_while(|byte| byte.cast_signed() <= LAST_CONTINUATION)
        .count();
    let tail = &utf8[utf8.len() - rest.len() + converted..];
    for (slot, c) in text.iter_mut().zip(tail.chars()) {
        slot.write(C::truncate(c.into()));
    }
}

/// The code points of the characters that start in the first eight of `bytes`.
#[target_feature(enable = "avx2")]
#[inline]
fn convert_eight(bytes: __m128i, starts: u8) -> __m256i {
    let lanes = _mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(bytes),
        GATHER[usize::from(starts)],
    );
    // An index byte with its high bit set looks up zero, which keeps the result to the low byte.
    let kind = _mm256_or_si256(_mm256_srli_epi32::<28>(lanes), _mm256_set1_epi32(!0xFF));
    let look_up = |table| _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), kind);
    let mask = _mm256_or_si256(
        _mm256_slli_epi32::<24>(look_up(LEAD_BITS)),
        _mm256_set1_epi32(0x3F_3F3F),
    );
    let pairs = _mm256_maddubs_epi16(
        _mm256_and_si256(lanes, mask),
        _mm256_set1_epi16(64 << 8 | 1),
    );
    let joined = _mm256_madd_epi16(pairs, _mm256_set1_epi32(4096 << 16 | 1));
    _mm256_srlv_epi32(joined, look_up(FOREIGN_BITS))
}
