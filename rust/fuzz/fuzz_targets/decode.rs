//! The extension's own decoder and encoder, compiled in and called from an embedded Python.

#![no_main]

#[path = "../../bindings/src/codec/mod.rs"]
mod codec;

use std::ffi::CString;

use libfuzzer_sys::fuzz_target;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

static CHECK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

fn load(py: Python<'_>) -> PyResult<Py<PyAny>> {
    let source = CString::new(include_str!("decode.py"))?;
    let checks = PyModule::from_code(py, &source, c"decode.py", c"checks")?;
    let core = PyModule::new(py, "_core")?;
    codec::register(&core)?;
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/../../python/durable_fast");
    Ok(checks.call_method1("checker", (core, package))?.unbind())
}

fuzz_target!(|data: &[u8]| {
    Python::attach(|py| {
        let check = CHECK.get_or_try_init(py, || load(py));
        if let Err(error) = check.and_then(|check| check.call1(py, (data,))) {
            error.print(py);
            panic!("a check failed");
        }
    });
});
