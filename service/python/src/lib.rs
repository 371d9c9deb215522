//! The compiled part of the Python package. It takes flags, and returns text and Arrow streams; `unstall/` gives
//! those their types.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use polars::prelude::{CompatLevel, DataFrame, IntoSeries};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use unstall::cli::guest::{self, Forms, Stop};

pyo3::create_exception!(unstall, Error, pyo3::exceptions::PyException, "Why unstall has no answer.");

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// Works on another thread, while this one lets go of the GIL and watches for Ctrl-C.
fn attend<T: Send + 'static>(
    python: Python,
    work: impl FnOnce(Stop) -> anyhow::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (stop, (sender, receiver)) = (Stop::default(), mpsc::channel());
    let stopper = stop.clone();
    // As much stack as a main thread has.
    std::thread::Builder::new().stack_size(8 << 20).spawn(move || _ = sender.send(work(stop)))?;
    python.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_CHECK) {
                Ok(result) => return result.map_err(|error| Error::new_err(guest::describe(&error))),
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Error::new_err("the analysis crashed")),
                Err(_) => Python::attach(|python| python.check_signals()).inspect_err(|_| stopper.request())?,
            }
        }
    })
}

fn texts(Forms { json, text, markdown }: Forms) -> (String, String, String) {
    (json, text, markdown)
}

/// Rows that polars, pandas, pyarrow and DuckDB take, through Arrow's C stream.
#[pyclass(frozen, module = "unstall")]
struct Table(DataFrame);

#[pymethods]
impl Table {
    #[getter]
    fn columns(&self) -> Vec<String> {
        self.0.columns().iter().map(|column| column.name().to_string()).collect()
    }

    fn __len__(&self) -> usize {
        self.0.height()
    }

    fn __repr__(&self) -> String {
        format!("<unstall.Table, {} rows of {}>", self.0.height(), self.columns().join(", "))
    }

    /// The protocol lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        python: Python<'py>,
        #[expect(unused_variables)] requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let rows = self.0.clone().into_struct("".into()).into_series().rechunk();
        let (field, batch) = (rows.field().to_arrow(CompatLevel::oldest()), rows.to_arrow(0, CompatLevel::oldest()));
        let stream = polars_arrow::ffi::export_iterator(Box::new(std::iter::once(Ok(batch))), field);
        PyCapsule::new_with_value(python, stream, c"arrow_array_stream")
    }
}

#[pyclass(frozen)]
struct Analysis(Arc<guest::Opened>);

impl Analysis {
    fn ask<T: Send + 'static>(
        &self,
        python: Python,
        question: impl FnOnce(&guest::Opened) -> anyhow::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let opened = self.0.clone();
        attend(python, move |_| question(&opened))
    }
}

#[pymethods]
impl Analysis {
    #[new]
    fn new(python: Python, flags: Vec<OsString>) -> PyResult<Self> {
        attend(python, |stop| guest::Opened::new(flags, stop)).map(|opened| Self(Arc::new(opened)))
    }

    fn forms(&self, python: Python) -> PyResult<(String, String, String)> {
        self.ask(python, |opened| opened.forms().map(texts))
    }

    fn page(&self, python: Python) -> PyResult<String> {
        self.ask(python, |opened| opened.page().map(str::to_owned))
    }

    fn save(&self, python: Python, folder: PathBuf) -> PyResult<()> {
        self.ask(python, move |opened| opened.save(&folder))
    }

    fn query(&self, python: Python, sql: String) -> PyResult<Table> {
        self.ask(python, move |opened| Ok(Table(opened.query(&sql)?.into_frame())))
    }
}

#[pyfunction]
fn compare(python: Python, flags: Vec<OsString>) -> PyResult<((String, String, String), String)> {
    attend(python, |stop| guest::compare(flags, stop)).map(|(forms, page)| (texts(forms), page))
}

#[pyfunction]
fn main(python: Python, launcher: Vec<OsString>, words: Vec<OsString>) -> u8 {
    python.detach(|| guest::main(launcher, words))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Analysis, Error, Table, compare, main};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
