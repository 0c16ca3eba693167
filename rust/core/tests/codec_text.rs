//! The SIMD text conversion against the standard library's.
#![cfg(target_arch = "x86_64")]

use std::mem::MaybeUninit;

use durable_fast_core::codec::Writer;
use durable_fast_core::codec::text::{CodePoint, CodePoints, Utf8};

/// Converts every scalar value up to `ceiling`, in order and shuffled, in pieces of many lengths.
fn check<C: CodePoint>(ceiling: char) {
    if !is_x86_feature_detected!("avx2") {
        return assert!(Utf8::validate(b"").is_none());
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut chars: Vec<char> = ('\0'..=ceiling).collect();
    let bounds = ['\x7F', '\u{7FF}', '\u{FFFF}', char::MAX];
    chars.extend((0..100_000).map(|_| {
        let bound = bounds[rng.usize(..4)].min(ceiling);
        rng.char(..=bound)
    }));
    let mut rest = chars.as_slice();
    while let Some(piece) = rest.split_off(..rng.usize(..400).min(rest.len()))
        && !(piece.is_empty() && rest.is_empty())
    {
        let string: String = piece.iter().collect();
        let text: Vec<C> = piece.iter().map(|&c| C::truncate(c.into())).collect();

        let [mut ours, mut plain] = [(); 2].map(|()| Writer::new(Vec::new(), usize::MAX));
        CodePoints::validate(&text)
            .unwrap()
            .write(&mut ours)
            .unwrap();
        plain.string(&string).unwrap();
        assert_eq!(ours.finish(), plain.finish());

        let utf8 = Utf8::validate(string.as_bytes()).unwrap();
        let greatest = piece.iter().max().map_or(0, |&c| c.into());
        let ceiling = [0x7F, 0xFF, 0xFFFF, 0x10_FFFF]
            .into_iter()
            .find(|&most| greatest <= most);
        assert_eq!((utf8.count(), Some(utf8.ceiling())), (piece.len(), ceiling));
        let mut filled = vec![MaybeUninit::new(C::from(0)); piece.len()];
        utf8.fill(&mut filled);
        // SAFETY: every item was initialised when the vector was made.
        let filled = filled.iter().map(|c| unsafe { c.assume_init() }.into());
        assert!(filled.eq(piece.iter().map(|&c| u32::from(c))));
    }
}

#[test]
fn one_byte_text_converts_both_ways() {
    check::<u8>('\u{FF}');
}

#[test]
fn two_byte_text_converts_both_ways() {
    check::<u16>('\u{FFFF}');
}

#[test]
fn four_byte_text_converts_both_ways() {
    check::<u32>(char::MAX);
}

#[test]
fn only_scalar_values_have_a_utf8_form() {
    for bad in [0xD800_u32, 0xDFFF, 0x11_0000] {
        assert!(CodePoints::validate(&[0x41, bad]).is_none());
    }
}
