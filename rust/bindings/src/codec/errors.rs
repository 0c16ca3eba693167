//! The one place where the codec's failures become Python exceptions.

use std::fmt::{Display, Write};

use durable_fast_core::codec::{DecodeError, Fault, MAX_DEPTH, Overflow};
use pyo3::exceptions::{PyMemoryError, PyUnicodeEncodeError};
use pyo3::import_exception;
use pyo3::prelude::*;
use pyo3::types::PyString;

import_exception!(durable_fast._codec.errors, CodecRecursionError);
import_exception!(durable_fast._codec.errors, CodecTypeError);
import_exception!(durable_fast._codec.errors, CodecUnicodeError);
import_exception!(durable_fast._codec.errors, CodecValueError);

/// A longer path is cut in the middle, and a longer key at its end.
const SHOWN_SEGMENTS: usize = 16;
const SHOWN_KEY_CHARS: usize = 64;

/// Why a value cannot be encoded.
pub enum Refusal<'py> {
    Type(Bound<'py, PyAny>),
    Key(Bound<'py, PyAny>),
    IntegerOverflow,
    NonFinite,
    /// A string has no UTF-8 form.
    Text(PyErr),
    TooDeep,
    Mutated,
    Overflow(Overflow),
    /// The code of a subclass raised.
    Raised(PyErr),
}

/// Boxed, so that every step of a walk returns in registers.
pub type Encoded<'py, T = ()> = Result<T, Box<Refusal<'py>>>;

impl From<Overflow> for Box<Refusal<'_>> {
    #[cold]
    fn from(overflow: Overflow) -> Self {
        Refusal::Overflow(overflow).into()
    }
}

impl From<PyErr> for Box<Refusal<'_>> {
    #[cold]
    fn from(error: PyErr) -> Self {
        Refusal::Raised(error).into()
    }
}

/// One step from a container to its item.
pub enum Segment<'py> {
    Index(usize),
    Key(Bound<'py, PyString>),
}

#[cold]
pub fn unencodable(
    py: Python<'_>,
    refusal: Refusal<'_>,
    path: &[Segment<'_>],
    max_size: usize,
) -> PyErr {
    let at = show(path);
    CodecValueError::new_err(match refusal {
        Refusal::Type(value) => {
            return CodecTypeError::new_err(format!(
                "unsupported_value_type: cannot encode {} at {at}; a value is None, bool, int, \
                 float, bytes, str, list or dict",
                type_name(&value)
            ));
        }
        Refusal::TooDeep => {
            return CodecRecursionError::new_err(format!(
                "nesting_too_deep: a cycle, or more than {MAX_DEPTH} levels, at {at}"
            ));
        }
        Refusal::Text(error) if error.is_instance_of::<PyUnicodeEncodeError>(py) => {
            let message = format!("invalid_utf8_string: a lone surrogate in the text at {at}");
            return CodecUnicodeError::new_err((message, error.into_value(py)));
        }
        Refusal::Text(error) | Refusal::Raised(error) => return error,
        Refusal::Overflow(Overflow::OutOfMemory) => return PyMemoryError::new_err(()),
        Refusal::Overflow(Overflow::TooLarge) => {
            format!("payload_too_large: the value passes the limit of {max_size} bytes at {at}")
        }
        Refusal::Key(key) => {
            format!(
                "invalid_map_key: a key must be str, not {}, in the dict at {at}",
                type_name(&key)
            )
        }
        Refusal::IntegerOverflow => {
            format!("integer_overflow: the int at {at} is outside the signed 64-bit range")
        }
        Refusal::NonFinite => format!("non_finite_float: the float at {at} is NaN or infinite"),
        Refusal::Mutated => {
            format!("value_mutated: a container changed size during encoding, near {at}")
        }
    })
}

#[cold]
pub fn undecodable(error: DecodeError) -> PyErr {
    match error {
        DecodeError::Datum {
            fault: Fault::OutOfMemory,
            ..
        } => PyMemoryError::new_err(()),
        DecodeError::Datum {
            fault: Fault::TooDeep,
            ..
        } => CodecRecursionError::new_err(error.to_string()),
        _ => CodecValueError::new_err(error.to_string()),
    }
}

#[cold]
pub fn not_text(blob: &Bound<'_, PyAny>) -> PyErr {
    CodecValueError::new_err(format!(
        "invalid_payload_framing: cannot base64-decode this {}; a blob is ASCII text",
        type_name(blob)
    ))
}

#[cold]
pub fn invalid_schema(cause: impl Display) -> PyErr {
    CodecValueError::new_err(format!("invalid_schema: {cause}"))
}

fn type_name(value: &Bound<'_, PyAny>) -> String {
    value
        .get_type()
        .name()
        .map_or_else(|_| "object".into(), |name| name.to_string())
}

/// Spells a path as subscripts of the whole value: `$[0]["sku"]`.
fn show(path: &[Segment<'_>]) -> String {
    let hidden = SHOWN_SEGMENTS / 2..path.len().saturating_sub(SHOWN_SEGMENTS / 2);
    let mut text = String::from("$");
    for (position, segment) in path.iter().enumerate() {
        let _ = match segment {
            _ if hidden.contains(&position) && position == hidden.start => write!(text, "..."),
            _ if hidden.contains(&position) => Ok(()),
            Segment::Index(index) => write!(text, "[{index}]"),
            Segment::Key(key) => {
                let key: String = key
                    .to_string_lossy()
                    .chars()
                    .take(SHOWN_KEY_CHARS)
                    .collect();
                write!(text, "[{key:?}]")
            }
        };
    }
    text
}
