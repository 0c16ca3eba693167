//! Python strings to and from UTF-8.

use std::{ptr, slice};

use durable_fast_core::codec::Writer;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{Borrowed, ffi};

use super::errors::{Encoded, Refusal};

/// The UTF-8 form that CPython keeps with a string.
#[inline(always)]
pub fn utf8<'a, 'py>(string: Borrowed<'a, 'py, PyString>) -> Encoded<'py, &'a str> {
    // Raising for a surrogate can start the collector, whose finalizers could free the string.
    let _owned = string.to_owned();
    let mut len = 0;
    // SAFETY: unless it fails, the call gives `len` bytes of UTF-8 that live as long as the string.
    unsafe {
        let data = ffi::PyUnicode_AsUTF8AndSize(string.as_ptr(), &mut len);
        if data.is_null() {
            return Err(Refusal::Text(PyErr::fetch(string.py())).into());
        }
        Ok(str::from_utf8_unchecked(slice::from_raw_parts(
            data.cast(),
            len.cast_unsigned(),
        )))
    }
}

#[inline(always)]
pub fn write<'py>(string: Borrowed<'_, 'py, PyString>, writer: &mut Writer) -> Encoded<'py> {
    #[cfg(target_arch = "x86_64")]
    if let Some(written) = super::long_strings::write(&string, writer) {
        return Ok(written?);
    }
    Ok(writer.string(utf8(string)?)?)
}

/// A new reference to the string that `utf8` spells, or null with an exception set.
#[inline(always)]
pub fn new(_attached: Python<'_>, utf8: &[u8]) -> *mut ffi::PyObject {
    let len = utf8.len().cast_signed();
    // CPython shares the strings of no and of one character.
    if len > 1 && utf8.is_ascii() {
        // SAFETY: a new string of `len` ASCII characters has `len` bytes of data to fill.
        unsafe {
            let string = ffi::PyUnicode_New(len, 0x7F);
            if !string.is_null() {
                ffi::PyUnicode_DATA(string)
                    .cast::<u8>()
                    .copy_from_nonoverlapping(utf8.as_ptr(), utf8.len());
            }
            return string;
        }
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(string) = super::long_strings::new(_attached, utf8) {
        return string;
    }
    // SAFETY: the thread is attached, and the pointer and length are those of a slice.
    unsafe { ffi::PyUnicode_DecodeUTF8(utf8.as_ptr().cast(), len, ptr::null()) }
}
