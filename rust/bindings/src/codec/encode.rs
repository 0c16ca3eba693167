//! Python objects to blob.
//!
//! Open containers wait on the heap, so the depth of a value costs no call stack. Each is owned
//! while it is open; its items are only borrowed, and only while no Python code can run.

use std::{mem, ptr, slice};

use durable_fast_core::codec::{self, MAX_DEPTH, Writer};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{Borrowed, PyTypeInfo, ffi, intern};

use super::errors::{self, Encoded, Refusal, Segment};
use super::repeats::Repeats;
use super::{DETACH_FROM, scratch, strings};

/// With `default`, tuples are lists, and what it returns stands for an object of any other type.
pub fn encode<'py>(
    value: &Bound<'py, PyAny>,
    default: Option<&Bound<'py, PyAny>>,
    max_size: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    let mut encoder = Encoder {
        writer: Writer::new(scratch::take(), max_size),
        default,
    };
    let mut path = Path {
        parents: Vec::new(),
        innermost: None,
    };
    let frame = encoder
        .walk(value.as_borrowed(), &mut path)
        .and_then(|()| Ok(encoder.writer.finish()?))
        .map_err(|refusal| errors::unencodable(py, *refusal, &path.segments(), max_size))?;
    let blob = to_blob(py, &frame);
    scratch::give_back(frame);
    blob
}

fn to_blob<'py>(py: Python<'py>, frame: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let len = codec::blob::encoded_len(frame.len());
    // SAFETY: a new string of `len` ASCII characters has `len` bytes of data, which nobody else can
    // see until they are all written and the string is returned.
    let (blob, text) = unsafe {
        let blob = Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_New(len.cast_signed(), 0x7F))?;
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

/// Unlike `cast_exact`, this builds no error where the type differs.
#[inline(always)]
fn exactly<'a, 'py, T: PyTypeInfo>(
    value: Borrowed<'a, 'py, PyAny>,
) -> Option<Borrowed<'a, 'py, T>> {
    // SAFETY: the type is checked first.
    value
        .is_exact_instance_of::<T>()
        .then(|| unsafe { value.cast_unchecked() })
}

/// An exact `list`, `tuple` or `dict` whose count has been written, and of which `taken` items were begun.
struct Open<'py> {
    container: Bound<'py, PyAny>,
    count: usize,
    taken: usize,
    /// Where in the frame the items start.
    start: usize,
    /// The state of `PyDict_Next`, or none for a sequence.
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
                Ok(dict) => Segment::Key(dict.iter().nth(index)?.0.cast_into().ok()?),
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

/// A step writes scalars, and stops at an exact `list`, `tuple` or `dict`, which it returns.
type Step<'py> = Encoded<'py, Option<Bound<'py, PyAny>>>;

struct Encoder<'a, 'py> {
    writer: Writer,
    default: Option<&'a Bound<'py, PyAny>>,
}

impl<'py> Encoder<'_, 'py> {
    #[inline(always)]
    fn walk(&mut self, root: Borrowed<'_, 'py, PyAny>, path: &mut Path<'py>) -> Encoded<'py> {
        let Some(root) = self.piece(root)? else {
            return Ok(());
        };
        let mut repeats = Repeats::default();
        let open = path.innermost.insert(self.open(root)?);
        loop {
            let depth = path.parents.len() + 1;
            if let Some(nested) = self.fill(open)? {
                if depth == MAX_DEPTH {
                    return Err(Refusal::TooDeep.into());
                }
                let nested = self.open(nested)?;
                match repeats.find(&nested.container, nested.count, depth + 1) {
                    Some(items) => self.writer.repeat(items)?,
                    None => path.parents.push(mem::replace(open, nested)),
                }
            } else {
                repeats.note(
                    &open.container,
                    open.count,
                    depth,
                    open.start..self.writer.position(),
                );
                let Some(parent) = path.parents.pop() else {
                    return Ok(());
                };
                *open = parent;
            }
        }
    }

    /// Writes items until one of them is a container, or this one ends.
    #[inline(always)]
    fn fill(&mut self, open: &mut Open<'py>) -> Step<'py> {
        let (py, container) = (open.container.py(), open.container.as_ptr());
        if let Some(position) = &mut open.dict_position {
            while open.taken < open.count {
                let (mut key, mut value) = (ptr::null_mut(), ptr::null_mut());
                // SAFETY: the container is a dict, and the call checks the position against its
                // present size. `piece` owns whatever it is using before Python code can run.
                let (key, value) = unsafe {
                    if ffi::PyDict_Next(container, position, &mut key, &mut value) == 0 {
                        return Err(Refusal::Mutated.into());
                    }
                    (Borrowed::from_ptr(py, key), Borrowed::from_ptr(py, value))
                };
                open.taken += 1;
                let Some(text) = exactly(key).or_else(|| key.cast().ok()) else {
                    return Err(Refusal::Key(key.to_owned()).into());
                };
                self.writer.key(strings::utf8(text)?)?;
                if let Some(nested) = self.piece(value)? {
                    return Ok(Some(nested));
                }
            }
        } else {
            while open.taken < open.count {
                // SAFETY: the container is a list or a tuple, and the index is below its present size.
                let item = unsafe {
                    if ffi::PySequence_Fast_GET_SIZE(container).cast_unsigned() != open.count {
                        return Err(Refusal::Mutated.into());
                    }
                    let index = open.taken.cast_signed();
                    Borrowed::from_ptr(py, ffi::PySequence_Fast_GET_ITEM(container, index))
                };
                open.taken += 1;
                if let Some(nested) = self.piece(item)? {
                    return Ok(Some(nested));
                }
            }
        }
        if open.count != 0 {
            self.writer.end()?;
        }
        Ok(None)
    }

    #[inline(always)]
    fn piece(&mut self, value: Borrowed<'_, 'py, PyAny>) -> Step<'py> {
        self.exact_piece(value)
            .unwrap_or_else(|| self.other_piece(value.to_owned()))
    }

    /// Gives none unless the value is exactly of a plain type.
    #[inline(always)]
    fn exact_piece(&mut self, value: Borrowed<'_, 'py, PyAny>) -> Option<Step<'py>> {
        let written = if let Some(string) = exactly::<PyString>(value) {
            strings::write(string, &mut self.writer)
        } else if let Some(float) = exactly::<PyFloat>(value) {
            self.double(float.value())
        } else if let Some(int) = exactly::<PyInt>(value) {
            self.long(&int)
        } else if value.is_exact_instance_of::<PyDict>() || value.is_exact_instance_of::<PyList>() {
            return Some(Ok(Some(value.to_owned())));
        } else if let Some(boolean) = exactly::<PyBool>(value) {
            self.writer.boolean(boolean.is_true()).map_err(Into::into)
        } else if value.is_none() {
            self.writer.null().map_err(Into::into)
        } else {
            return None;
        };
        Some(written.map(|()| None))
    }

    /// The one place where Python code runs during a walk. A subclass of a container may override
    /// iteration, as `OrderedDict` does, so it is copied by iterating.
    #[inline(never)]
    fn other_piece(&mut self, mut value: Bound<'py, PyAny>) -> Step<'py> {
        let py = value.py();
        for _ in 0..MAX_DEPTH {
            if let Ok(bytes) = value.cast::<PyBytes>() {
                self.writer.bytes(bytes.as_bytes())?;
            } else if let Ok(string) = value.cast::<PyString>() {
                strings::write(string.as_borrowed(), &mut self.writer)?;
            } else if let Ok(int) = value.cast::<PyInt>() {
                self.long(int)?;
            } else if let Ok(float) = value.cast::<PyFloat>() {
                self.double(float.value())?;
            } else if self.default.is_some() && value.is_exact_instance_of::<PyTuple>() {
                return Ok(Some(value));
            } else if value.is_instance(&py.get_type::<PyList>())? {
                return Ok(Some(py.get_type::<PyList>().call1((value.try_iter()?,))?));
            } else if value.is_instance(&py.get_type::<PyDict>())? {
                let pairs = value.call_method0(intern!(py, "items"))?;
                return Ok(Some(PyDict::from_sequence(&pairs)?.into_any()));
            } else {
                value = match self
                    .default
                    .map(|default| default.call1((&value,)))
                    .transpose()?
                {
                    Some(substitute) if !substitute.is(&value) => substitute,
                    _ => return Err(Refusal::Type(value).into()),
                };
                match self.exact_piece(value.as_borrowed()) {
                    Some(step) => return step,
                    None => continue,
                }
            }
            return Ok(None);
        }
        Err(Refusal::TooDeep.into())
    }

    #[inline(always)]
    fn open(&mut self, container: Bound<'py, PyAny>) -> Encoded<'py, Open<'py>> {
        let value = container.as_borrowed();
        let (count, dict_position) = if let Some(dict) = exactly::<PyDict>(value) {
            (dict.len(), Some(0))
        } else if let Some(list) = exactly::<PyList>(value) {
            (list.len(), None)
        } else {
            (value.cast::<PyTuple>().map_err(PyErr::from)?.len(), None)
        };
        match dict_position {
            Some(_) => self.writer.map(count)?,
            None => self.writer.array(count)?,
        }
        Ok(Open {
            container,
            count,
            taken: 0,
            start: self.writer.position(),
            dict_position,
        })
    }

    #[inline(always)]
    fn long(&mut self, int: &Bound<'py, PyInt>) -> Encoded<'py> {
        let mut overflow = 0;
        // SAFETY: the object is alive. Being an `int`, it is read without a call to `__index__`.
        let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(int.as_ptr(), &mut overflow) };
        if overflow == 0 {
            Ok(self.writer.long(value)?)
        } else {
            Err(Refusal::IntegerOverflow.into())
        }
    }

    #[inline(always)]
    fn double(&mut self, value: f64) -> Encoded<'py> {
        if value.is_finite() {
            Ok(self.writer.double(value)?)
        } else {
            Err(Refusal::NonFinite.into())
        }
    }
}
