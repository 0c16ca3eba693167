//! Code points to UTF-8.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::{CodePoint, RUN, load, supported, vector};
use crate::codec::{Overflow, Writer};

/// Code points that have a UTF-8 form, with its size.
pub struct CodePoints<'a, C> {
    text: &'a [C],
    utf8_len: usize,
}

impl<'a, C: CodePoint> CodePoints<'a, C> {
    /// Gives none without AVX2, or if `text` holds anything but Unicode scalar values.
    pub fn validate(text: &'a [C]) -> Option<Self> {
        // SAFETY: the CPU has the features.
        let utf8_len = supported().then(|| unsafe { utf8_len(text) })??;
        Some(Self { text, utf8_len })
    }

    /// Writes the text as a string value.
    pub fn write(&self, writer: &mut Writer) -> Result<(), Overflow> {
        // SAFETY: `validate` found the CPU's features, and the size, which `convert` fills exactly.
        unsafe { writer.string_in_place(self.utf8_len, |utf8| convert(self.text, utf8)) }
    }
}

#[target_feature(enable = "avx2")]
fn utf8_len<C: CodePoint>(text: &[C]) -> Option<usize> {
    let (mut len, mut invalid) = (text.len(), false);
    // Sums over a block fit a narrow lane.
    for block in text.chunks(4096) {
        let mut extra = 0_u16;
        for c in block.iter().map(|&c| c.into()) {
            extra += u16::from(c >= 0x80) + u16::from(c >= 0x800) + u16::from(c >= 0x1_0000);
            invalid |= (c & !0x7FF == 0xD800) | (c > 0x10_FFFF);
        }
        len += usize::from(extra);
    }
    (!invalid).then_some(len)
}

/// For four lanes, the shuffle that keeps the last 1 to 4 bytes of each, and how many it keeps in
/// all. Bit `lane` of the index adds one byte to that lane, and bit `4 + lane` adds two.
static PACK: [(__m128i, usize); 256] = {
    let mut table = [(vector([0; 16]), 0); 256];
    let mut index = 0;
    while index < 256 {
        let (mut shuffle, mut kept, mut byte) = ([0; 16], 0, 0);
        while byte < 16 {
            let lane = byte / 4;
            let extra = (index >> lane & 1) + (index >> (4 + lane) & 1) * 2;
            if byte % 4 + extra >= 3 {
                shuffle[kept] = byte as u8;
                kept += 1;
            }
            byte += 1;
        }
        table[index] = (vector(shuffle), kept);
        index += 1;
    }
    table
};

#[target_feature(enable = "avx2")]
fn convert<C: CodePoint>(mut text: &[C], mut utf8: &mut [MaybeUninit<u8>]) {
    // A run takes at most four bytes a character, and its last store may reach that far.
    while let Some((run, rest)) = text.split_first_chunk::<RUN>()
        && let Some(room) = utf8.first_chunk_mut::<{ 4 * RUN }>()
    {
        let mut len = 0;
        if run.iter().fold(0, |bits, &c| bits | c.into()) < 0x80 {
            for (byte, &c) in room.iter_mut().zip(run) {
                byte.write(c.into() as u8);
            }
            len = RUN;
        } else {
            for eight in run.as_chunks().0 {
                for (bytes, count) in convert_eight(load(eight)) {
                    // SAFETY: this is one of eight stores of 16 bytes, each of which moves `len`
                    // by at most 16, in a room of 128.
                    unsafe { _mm_storeu_si128(room.as_mut_ptr().add(len).cast(), bytes) };
                    len += count;
                }
            }
        }
        (text, utf8) = (rest, &mut utf8[len..]);
    }
    let mut slots = utf8.iter_mut();
    for c in text.iter().filter_map(|&c| char::from_u32(c.into())) {
        for (byte, slot) in c.encode_utf8(&mut [0; 4]).bytes().zip(&mut slots) {
            slot.write(byte);
        }
    }
}

/// The UTF-8 of each half of eight code points, with its length.
#[target_feature(enable = "avx2")]
#[inline]
fn convert_eight(c: __m256i) -> [(__m128i, usize); 2] {
    let all = |bits: u32| _mm256_set1_epi32(bits.cast_signed());
    let above = |most| _mm256_cmpgt_epi32(c, all(most));
    let (two, three, four) = (above(0x7F), above(0x7FF), above(0xFFFF));

    // Groups of six bits, the lowest in the lane's last byte, as in a four-byte sequence.
    let last = _mm256_slli_epi32::<24>(c);
    let groups = _mm256_or_si256(
        _mm256_or_si256(
            _mm256_srli_epi32::<18>(c),
            _mm256_and_si256(_mm256_srli_epi32::<4>(c), all(0x3F00)),
        ),
        _mm256_or_si256(
            _mm256_and_si256(_mm256_slli_epi32::<10>(c), all(0x3F_0000)),
            _mm256_and_si256(last, all(0x3F00_0000)),
        ),
    );
    let markers = _mm256_blendv_epi8(all(0x80C0_0000), all(0x8080_E000), three);
    let markers = _mm256_blendv_epi8(markers, all(0x8080_80F0), four);
    let sequences = _mm256_blendv_epi8(last, _mm256_or_si256(groups, markers), two);

    let bits = |lanes| _mm256_movemask_ps(_mm256_castsi256_ps(lanes)) as usize;
    let (ones, twos) = (
        bits(_mm256_xor_si256(_mm256_xor_si256(two, three), four)),
        bits(three),
    );
    let pack = |half, index: usize| {
        let (shuffle, count) = PACK[index];
        (_mm_shuffle_epi8(half, shuffle), count)
    };
    [
        pack(
            _mm256_castsi256_si128(sequences),
            ones & 0x0F | (twos & 0x0F) << 4,
        ),
        pack(
            _mm256_extracti128_si256::<1>(sequences),
            ones >> 4 | twos & 0xF0,
        ),
    ]
}
