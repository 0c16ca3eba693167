//! Handing work between threads, with the GIL released.
//!
//! Python's own locks wake their waiter while the waker holds the GIL. No Python code runs during
//! that system call, and the waiter then finds the GIL taken and sleeps again. With 8 callers on
//! SQLite, that was over a quarter of the time for which the GIL was held.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;

/// One thread waits for it. A ring is kept until that thread has heard it.
#[pyclass(frozen, module = "durable_fast._core")]
#[derive(Default)]
pub struct Bell {
    is_rung: Mutex<bool>,
    changed: Condvar,
}

impl Bell {
    fn ring(&self) {
        *self.is_rung.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[staticmethod]
    #[pyo3(signature = (bells, /))]
    fn ring_all(py: Python<'_>, bells: Vec<Py<Self>>) {
        py.detach(|| bells.iter().for_each(|bell| bell.get().ring()));
    }

    #[pyo3(signature = (milliseconds, after_ringing = None, /))]
    fn wait(&self, py: Python<'_>, milliseconds: u32, after_ringing: Option<&Self>) -> bool {
        py.detach(|| {
            if let Some(other) = after_ringing {
                other.ring();
            }
            let is_rung = self.is_rung.lock().unwrap_or_else(PoisonError::into_inner);
            let timeout = Duration::from_millis(milliseconds.into());
            let (mut is_rung, _) = self
                .changed
                .wait_timeout_while(is_rung, timeout, |is_rung| !*is_rung)
                .unwrap_or_else(PoisonError::into_inner);
            std::mem::take(&mut *is_rung)
        })
    }
}
