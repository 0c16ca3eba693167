//! Large containers that a value holds more than once are written once and then copied.
//!
//! `x = [x, x]`, forty times over, then reaches the size limit in a few steps, not in millions.

use std::collections::BTreeMap;
use std::ops::Range;

use pyo3::ffi;
use pyo3::prelude::*;

const WORTH_KEEPING: usize = 64 << 10;

struct Written<'py> {
    /// Owned, so that no other object gets its address.
    _container: Bound<'py, PyAny>,
    count: usize,
    depth: usize,
    items: Range<usize>,
}

#[derive(Default)]
pub struct Repeats<'py>(BTreeMap<*mut ffi::PyObject, Written<'py>>);

impl<'py> Repeats<'py> {
    /// Notes where in the frame the `count` items of a container at `depth` were written.
    #[inline(always)]
    pub fn note(
        &mut self,
        container: &Bound<'py, PyAny>,
        count: usize,
        depth: usize,
        items: Range<usize>,
    ) {
        if items.len() >= WORTH_KEEPING && depth > 1 {
            let written = Written {
                _container: container.clone(),
                count,
                depth,
                items,
            };
            self.0.insert(container.as_ptr(), written);
        }
    }

    /// Any deeper than before, the items might pass the limit on nesting, so they are not found.
    #[inline(always)]
    pub fn find(
        &self,
        container: &Bound<'py, PyAny>,
        count: usize,
        depth: usize,
    ) -> Option<Range<usize>> {
        let written = self.0.get(&container.as_ptr())?;
        (written.count == count && depth <= written.depth).then(|| written.items.clone())
    }
}
