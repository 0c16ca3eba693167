//! Recently decoded map keys. A key that is used again costs no allocation and keeps its hash.

use pyo3::prelude::*;

const SLOTS: usize = 1024;
const LONGEST: usize = 64;

struct Entry {
    utf8: Box<[u8]>,
    key: Py<PyAny>,
}

pub struct KeyCache([Option<Entry>; SLOTS]);

impl KeyCache {
    pub const fn new() -> Self {
        Self([const { None }; SLOTS])
    }

    /// The string for `utf8`, from the cache or else from `make`.
    #[inline(always)]
    pub fn get<'py, E>(
        &mut self,
        py: Python<'py>,
        utf8: &[u8],
        make: impl FnOnce() -> Result<Bound<'py, PyAny>, E>,
    ) -> Result<Bound<'py, PyAny>, E> {
        if utf8.len() > LONGEST {
            return make();
        }
        let hash = utf8.iter().fold(0_usize, |hash, &byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        match &mut self.0[hash % SLOTS] {
            Some(entry) if *entry.utf8 == *utf8 => Ok(entry.key.bind(py).clone()),
            slot => {
                let key = make()?;
                *slot = Some(Entry {
                    utf8: utf8.into(),
                    key: key.clone().unbind(),
                });
                Ok(key)
            }
        }
    }
}
