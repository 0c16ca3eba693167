//! Long strings outside ASCII, converted with SIMD. Where these give none, CPython converts.
//!
//! This also spares a string the UTF-8 copy that CPython would keep for as long as it lives.

use std::slice;

use durable_fast_core::codec::text::{CodePoints, Utf8};
use durable_fast_core::codec::{Overflow, Writer};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::types::string::PyStringData;

/// Shorter strings do not repay the set-up.
const LONG: usize = 256;

#[inline(always)]
pub fn write(string: &Bound<'_, PyString>, writer: &mut Writer) -> Option<Result<(), Overflow>> {
    // SAFETY: the object is a string.
    if unsafe { ffi::PyUnicode_GET_LENGTH(string.as_ptr()) }.cast_unsigned() < LONG {
        return None;
    }
    // SAFETY: PyO3 reads the width from a C bit field, whose layout it vouches for on x86-64.
    Some(match unsafe { string.data() }.ok()? {
        PyStringData::Ucs1(text) if text.is_ascii() => return None,
        PyStringData::Ucs1(text) => CodePoints::validate(text)?.write(writer),
        PyStringData::Ucs2(text) => CodePoints::validate(text)?.write(writer),
        PyStringData::Ucs4(text) => CodePoints::validate(text)?.write(writer),
    })
}

/// A new reference, or null with an exception set.
#[inline(always)]
pub fn new(_attached: Python<'_>, utf8: &[u8]) -> Option<*mut ffi::PyObject> {
    let text = (utf8.len() >= LONG).then(|| Utf8::validate(utf8))??;
    let count = text.count();
    // SAFETY: a new string has `count` code points to fill, of the width that the ceiling asks for.
    // That is the narrowest that fits, as CPython requires.
    unsafe {
        let string = ffi::PyUnicode_New(count.cast_signed(), text.ceiling());
        if !string.is_null() {
            let data = ffi::PyUnicode_DATA(string);
            match text.ceiling() {
                ..=0xFF => text.fill::<u8>(slice::from_raw_parts_mut(data.cast(), count)),
                0x100..=0xFFFF => text.fill::<u16>(slice::from_raw_parts_mut(data.cast(), count)),
                _ => text.fill::<u32>(slice::from_raw_parts_mut(data.cast(), count)),
            }
        }
        Some(string)
    }
}
