//! Blob to Python objects.

use std::sync::Mutex;

use durable_fast_core::codec::{self, Builder, Fault};
use pyo3::exceptions::PyUnicodeDecodeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyString};

use super::keys::KeyCache;
use super::{DETACH_FROM, errors, scratch, strings};

static KEYS: Mutex<KeyCache> = Mutex::new(KeyCache::new());

pub fn decode<'py>(blob: &Bound<'py, PyAny>, max_size: usize) -> PyResult<Bound<'py, PyAny>> {
    let py = blob.py();
    let text = match blob.cast::<PyString>().map(|text| text.to_str()) {
        Ok(Ok(text)) => text.as_bytes(),
        _ => match blob.cast::<PyBytes>() {
            Ok(bytes) => bytes.as_bytes(),
            Err(_) => return decode(&copy_of_buffer(blob)?, max_size),
        },
    };
    let mut frame = scratch::take();
    let mut unwrap = || codec::blob::decode(text, max_size, &mut frame);
    let unwrapped = if text.len() < DETACH_FROM {
        unwrap()
    } else {
        py.detach(unwrap)
    };
    let value = unwrapped.and_then(|()| {
        let _paused = PausedCollector::new(py);
        let mut keys = KEYS.try_lock().ok();
        codec::read(
            &frame,
            &mut Objects {
                py,
                keys: keys.as_deref_mut(),
            },
        )
    });
    scratch::give_back(frame);
    value.map_err(errors::undecodable)
}

/// A `bytearray` or `memoryview` could change under the decoder, so it reads a copy.
#[cold]
fn copy_of_buffer<'py>(blob: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    pyo3::types::PyMemoryView::from(blob)
        .map_err(|_| errors::not_text(blob))?
        .call_method0("tobytes")
}

/// Keeps the cycle collector from running. Python 3.11 would start it inside any allocation, where
/// it finds nothing of ours to free, and where finalizers could see a list that is half filled.
struct PausedCollector<'py> {
    _attached: Python<'py>,
    was_enabled: bool,
}

impl<'py> PausedCollector<'py> {
    fn new(py: Python<'py>) -> Self {
        // SAFETY: the thread is attached.
        let was_enabled = unsafe { ffi::PyGC_Disable() } == 1;
        Self {
            _attached: py,
            was_enabled,
        }
    }
}

impl Drop for PausedCollector<'_> {
    fn drop(&mut self) {
        if self.was_enabled {
            // SAFETY: the thread is attached.
            unsafe { ffi::PyGC_Enable() };
        }
    }
}

struct Objects<'a, 'py> {
    py: Python<'py>,
    keys: Option<&'a mut KeyCache>,
}

/// A list whose slots from `filled` up to `reserved` are still null.
struct PartialList<'py> {
    list: Bound<'py, PyAny>,
    filled: usize,
    reserved: usize,
}

#[cold]
fn fault(py: Python<'_>) -> Fault {
    if PyErr::fetch(py).is_instance_of::<PyUnicodeDecodeError>(py) {
        Fault::InvalidUtf8
    } else {
        Fault::OutOfMemory
    }
}

/// # Safety
/// `object` is a new reference, or null with an exception set.
#[inline(always)]
unsafe fn made(py: Python<'_>, object: *mut ffi::PyObject) -> Result<Bound<'_, PyAny>, Fault> {
    // SAFETY: as the caller promises.
    unsafe { Bound::from_owned_ptr_or_opt(py, object) }.ok_or_else(|| fault(py))
}

#[inline(always)]
fn string<'py>(py: Python<'py>, utf8: &[u8]) -> Result<Bound<'py, PyAny>, Fault> {
    // SAFETY: the call makes a new reference.
    unsafe { made(py, strings::new(py, utf8)) }
}

impl<'py> Builder for Objects<'_, 'py> {
    type Value = Bound<'py, PyAny>;
    type Key = Bound<'py, PyAny>;
    type Array = PartialList<'py>;
    type Map = Bound<'py, PyAny>;

    #[inline(always)]
    fn null(&mut self) -> Self::Value {
        self.py.None().into_bound(self.py)
    }

    #[inline(always)]
    fn boolean(&mut self, value: bool) -> Self::Value {
        PyBool::new(self.py, value).to_owned().into_any()
    }

    #[inline(always)]
    fn long(&mut self, value: i64) -> Result<Self::Value, Fault> {
        // SAFETY: the call makes a new reference.
        unsafe { made(self.py, ffi::PyLong_FromLongLong(value)) }
    }

    #[inline(always)]
    fn double(&mut self, value: f64) -> Result<Self::Value, Fault> {
        // SAFETY: the call makes a new reference.
        unsafe { made(self.py, ffi::PyFloat_FromDouble(value)) }
    }

    #[inline(always)]
    fn bytes(&mut self, value: &[u8]) -> Result<Self::Value, Fault> {
        let len = value.len().cast_signed();
        // SAFETY: the pointer and length are those of a slice, and the call makes a new reference.
        unsafe {
            made(
                self.py,
                ffi::PyBytes_FromStringAndSize(value.as_ptr().cast(), len),
            )
        }
    }

    #[inline(always)]
    fn string(&mut self, utf8: &[u8]) -> Result<Self::Value, Fault> {
        string(self.py, utf8)
    }

    #[inline(always)]
    fn key(&mut self, utf8: &[u8]) -> Result<Self::Key, Fault> {
        let py = self.py;
        match &mut self.keys {
            Some(keys) => keys.get(py, utf8, || string(py, utf8)),
            None => string(py, utf8),
        }
    }

    #[inline(always)]
    fn array(&mut self, count: usize) -> Result<Self::Array, Fault> {
        // SAFETY: the call makes a new reference. No Python code runs before the slots are filled,
        // and freeing a list allows for null slots.
        let list = unsafe { made(self.py, ffi::PyList_New(count.cast_signed())) }?;
        Ok(PartialList {
            list,
            filled: 0,
            reserved: count,
        })
    }

    #[inline(always)]
    fn push(&mut self, array: &mut Self::Array, item: Self::Value) -> Result<(), Fault> {
        let list = array.list.as_ptr();
        if array.filled < array.reserved {
            // SAFETY: the slot exists and is empty, and it takes over the reference.
            unsafe { ffi::PyList_SET_ITEM(list, array.filled.cast_signed(), item.into_ptr()) };
            array.filled += 1;
            return Ok(());
        }
        // SAFETY: both objects are alive, and the first is a list.
        let status = unsafe { ffi::PyList_Append(list, item.as_ptr()) };
        if status == 0 {
            Ok(())
        } else {
            Err(fault(self.py))
        }
    }

    #[inline(always)]
    fn finish_array(&mut self, array: Self::Array) -> Self::Value {
        array.list
    }

    #[inline(always)]
    fn map(&mut self) -> Result<Self::Map, Fault> {
        // SAFETY: the call makes a new reference.
        unsafe { made(self.py, ffi::PyDict_New()) }
    }

    #[inline(always)]
    fn insert(
        &mut self,
        map: &mut Self::Map,
        key: Self::Key,
        value: Self::Value,
    ) -> Result<(), Fault> {
        // SAFETY: the three objects are alive, and the first is a dict.
        let status = unsafe { ffi::PyDict_SetItem(map.as_ptr(), key.as_ptr(), value.as_ptr()) };
        if status == 0 {
            Ok(())
        } else {
            Err(fault(self.py))
        }
    }

    #[inline(always)]
    fn finish_map(&mut self, map: Self::Map) -> Self::Value {
        map
    }
}
