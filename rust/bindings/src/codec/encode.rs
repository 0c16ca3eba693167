//! Python objects to blob.
//!
//! Open containers wait on the heap, so the depth of a value costs no call stack. Each is owned
//! while it is open; its items are only borrowed, and only while no Python code can run.

use std::{ptr, slice};

use durable_fast_core::codec::{self, MAX_DEPTH, Writer};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use pyo3::{Borrowed, ffi, intern};

use super::errors::{self, Refusal, Segment};
use super::{DETACH_FROM, scratch};

pub fn encode<'py>(value: &Bound<'py, PyAny>, max_size: usize) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    let mut writer = Writer::new(scratch::take(), max_size);
    let mut path = Path {
        parents: Vec::new(),
        innermost: None,
    };
    let frame = write(value.as_borrowed(), &mut writer, &mut path)
        .and_then(|()| Ok(writer.finish()?))
        .map_err(|refusal| errors::unencodable(py, refusal, path.segments(), max_size))?;
    let blob = to_blob(py, &frame);
    scratch::give_back(frame);
    blob
}

fn to_blob<'py>(py: Python<'py>, frame: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let len = codec::blob::encoded_len(frame.len());
    // SAFETY: a new string of `len` ASCII characters has `len` bytes of data, which nobody else can
    // see until they are all written and the string is returned.
    let (blob, text) = unsafe {
        let blob = Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_New(len.cast_signed(), 127))?;
        let text = slice::from_raw_parts_mut(ffi::PyUnicode_DATA(blob.as_ptr()).cast(), len);
        (blob, text)
    };
    if len < DETACH_FROM {
        codec::blob::encode(frame, text);
    } else {
        py.detach(|| codec::blob::encode(frame, text));
    }
    Ok(blob)
}

/// An exact `list` or `dict` whose count has been written, and of which `taken` items were begun.
struct Open<'py> {
    container: Bound<'py, PyAny>,
    count: usize,
    taken: usize,
    /// The state of `PyDict_Next`, or none for a list.
    dict_position: Option<ffi::Py_ssize_t>,
}

/// The containers that lead to the piece being written.
struct Path<'py> {
    parents: Vec<Open<'py>>,
    innermost: Option<Open<'py>>,
}

impl<'py> Path<'py> {
    #[cold]
    fn segments(&self) -> Vec<Segment<'py>> {
        let segment = |open: &Open<'py>| {
            let index = open.taken.checked_sub(1)?;
            Some(match open.container.cast::<PyDict>() {
                Ok(dict) => Segment::Key(dict.iter().nth(index)?.0),
                Err(_) => Segment::Index(index),
            })
        };
        self.parents
            .iter()
            .chain(&self.innermost)
            .filter_map(segment)
            .collect()
    }
}

#[inline(always)]
fn write<'py>(
    root: Borrowed<'_, 'py, PyAny>,
    writer: &mut Writer,
    path: &mut Path<'py>,
) -> Result<(), Refusal<'py>> {
    path.innermost = piece(root, writer)?;
    while let Some(open) = &mut path.innermost {
        match fill(open, writer)? {
            Some(_) if path.parents.len() + 1 == MAX_DEPTH => return Err(Refusal::TooDeep),
            Some(nested) => path.parents.push(std::mem::replace(open, nested)),
            None => path.innermost = path.parents.pop(),
        }
    }
    Ok(())
}

/// Writes items until one of them opens a container, or this one ends.
#[inline(always)]
fn fill<'py>(open: &mut Open<'py>, writer: &mut Writer) -> Result<Option<Open<'py>>, Refusal<'py>> {
    let (py, container) = (open.container.py(), open.container.as_ptr());
    if let Some(position) = &mut open.dict_position {
        while open.taken < open.count {
            let (mut key, mut value) = (ptr::null_mut(), ptr::null_mut());
            // SAFETY: the container is a dict, and the call checks the position against its present
            // size. No Python code runs while the pair is in use: `piece` owns what it hands to any.
            let (key, value) = unsafe {
                if ffi::PyDict_Next(container, position, &mut key, &mut value) == 0 {
                    return Err(Refusal::Mutated);
                }
                (Borrowed::from_ptr(py, key), Borrowed::from_ptr(py, value))
            };
            open.taken += 1;
            // SAFETY: the key is alive.
            if unsafe {
                ffi::PyUnicode_CheckExact(key.as_ptr()) == 0
                    && ffi::PyUnicode_Check(key.as_ptr()) == 0
            } {
                return Err(Refusal::Key(key.to_owned()));
            }
            writer.key(utf8(key)?)?;
            if let Some(nested) = piece(value, writer)? {
                return Ok(Some(nested));
            }
        }
    } else {
        while open.taken < open.count {
            // SAFETY: the container is a list, and the index is below its present size.
            let item = unsafe {
                if ffi::PyList_GET_SIZE(container).cast_unsigned() != open.count {
                    return Err(Refusal::Mutated);
                }
                Borrowed::from_ptr(
                    py,
                    ffi::PyList_GET_ITEM(container, open.taken.cast_signed()),
                )
            };
            open.taken += 1;
            if let Some(nested) = piece(item, writer)? {
                return Ok(Some(nested));
            }
        }
    }
    if open.count != 0 {
        writer.end()?;
    }
    Ok(None)
}

/// Writes a scalar, or the start of a container, which it then returns.
#[inline(always)]
fn piece<'py>(
    value: Borrowed<'_, 'py, PyAny>,
    writer: &mut Writer,
) -> Result<Option<Open<'py>>, Refusal<'py>> {
    let object = value.as_ptr();
    // SAFETY: the object is alive, and each accessor follows the check of its type.
    unsafe {
        if ffi::PyUnicode_CheckExact(object) != 0 {
            writer.string(utf8(value)?)?;
        } else if ffi::PyFloat_CheckExact(object) != 0 {
            double(ffi::PyFloat_AS_DOUBLE(object), writer)?;
        } else if ffi::PyLong_CheckExact(object) != 0 {
            long(value, writer)?;
        } else if ffi::PyDict_CheckExact(object) != 0 {
            return open_dict(value.to_owned().cast_into_unchecked(), writer);
        } else if ffi::PyList_CheckExact(object) != 0 {
            return open_list(value.to_owned().cast_into_unchecked(), writer);
        } else if ffi::PyBool_Check(object) != 0 {
            writer.boolean(object == ffi::Py_True())?;
        } else if value.is_none() {
            writer.null()?;
        } else {
            return uncommon_piece(value.to_owned(), writer);
        }
    }
    Ok(None)
}

/// Bytes and subclasses. A container's subclass may override iteration, as `OrderedDict` does, so
/// it is copied through that: the one place where Python code runs during a walk.
#[inline(never)]
fn uncommon_piece<'py>(
    value: Bound<'py, PyAny>,
    writer: &mut Writer,
) -> Result<Option<Open<'py>>, Refusal<'py>> {
    use pyo3::types::{PyBytes, PyFloat, PyInt, PyString};
    let py = value.py();
    if let Ok(bytes) = value.cast::<PyBytes>() {
        writer.bytes(bytes.as_bytes())?;
    } else if value.is_instance_of::<PyString>() {
        writer.string(utf8(value.as_borrowed())?)?;
    } else if value.is_instance_of::<PyInt>() {
        long(value.as_borrowed(), writer)?;
    } else if let Ok(float) = value.cast::<PyFloat>() {
        double(float.value(), writer)?;
    } else if value.is_instance(&py.get_type::<PyList>())? {
        let items = py.get_type::<PyList>().call1((value.try_iter()?,))?;
        return open_list(items.cast_into().map_err(PyErr::from)?, writer);
    } else if value.is_instance(&py.get_type::<PyDict>())? {
        let pairs = value.call_method0(intern!(py, "items"))?;
        return open_dict(PyDict::from_sequence(&pairs)?, writer);
    } else {
        return Err(Refusal::Type(value));
    }
    Ok(None)
}

#[inline(always)]
fn open_list<'py>(
    list: Bound<'py, PyList>,
    writer: &mut Writer,
) -> Result<Option<Open<'py>>, Refusal<'py>> {
    let count = list.len();
    writer.array(count)?;
    Ok(Some(Open {
        container: list.into_any(),
        count,
        taken: 0,
        dict_position: None,
    }))
}

#[inline(always)]
fn open_dict<'py>(
    dict: Bound<'py, PyDict>,
    writer: &mut Writer,
) -> Result<Option<Open<'py>>, Refusal<'py>> {
    let count = dict.len();
    writer.map(count)?;
    Ok(Some(Open {
        container: dict.into_any(),
        count,
        taken: 0,
        dict_position: Some(0),
    }))
}

#[inline(always)]
fn long<'py>(int: Borrowed<'_, 'py, PyAny>, writer: &mut Writer) -> Result<(), Refusal<'py>> {
    let mut overflow = 0;
    // SAFETY: the object is alive. Being an `int`, it is read without a call to `__index__`.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(int.as_ptr(), &mut overflow) };
    if overflow == 0 {
        Ok(writer.long(value)?)
    } else {
        Err(Refusal::IntegerOverflow)
    }
}

#[inline(always)]
fn double<'py>(value: f64, writer: &mut Writer) -> Result<(), Refusal<'py>> {
    if value.is_finite() {
        Ok(writer.double(value)?)
    } else {
        Err(Refusal::NonFinite)
    }
}

#[inline(always)]
fn utf8<'a, 'py>(string: Borrowed<'a, 'py, PyAny>) -> Result<&'a str, Refusal<'py>> {
    let mut len = 0;
    // SAFETY: unless it fails, the call gives `len` bytes of UTF-8 that live as long as the string.
    unsafe {
        let data = ffi::PyUnicode_AsUTF8AndSize(string.as_ptr(), &mut len);
        if data.is_null() {
            return Err(Refusal::Text(Box::new(PyErr::fetch(string.py()))));
        }
        Ok(str::from_utf8_unchecked(slice::from_raw_parts(
            data.cast(),
            len.cast_unsigned(),
        )))
    }
}
