//! A Python module that takes an mpi4py communicator, and gives one back.

#[pyo3::pymodule]
mod sums {
    use pyo3::exceptions::{PyRuntimeError, PyTypeError};
    use pyo3::prelude::*;
    use rmpi::op::Sum;
    use rmpi::{Communicator, ExactSum};

    fn raise(error: rmpi::Error) -> PyErr {
        PyRuntimeError::new_err(error.to_string())
    }

    fn mpi4py_comm(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        py.import("mpi4py.MPI")?.getattr("Comm")
    }

    fn from_python(comm: &Bound<'_, PyAny>) -> PyResult<Communicator> {
        if !comm.is_instance(&mpi4py_comm(comm.py())?)? {
            return Err(PyTypeError::new_err("expected an mpi4py communicator"));
        }
        // SAFETY: it is an `MPI_Comm`, and MPI forbids freeing one that a call is using.
        unsafe { Communicator::from_c(comm.getattr("handle")?.extract()?) }.map_err(raise)
    }

    /// The sum of all ranks' numbers, rounded once, and so the same however they are divided.
    #[pyfunction]
    fn exact_sum(comm: &Bound<'_, PyAny>, numbers: Vec<f64>) -> PyResult<f64> {
        let (py, comm) = (comm.py(), from_python(comm)?);
        let mine: ExactSum = numbers.into_iter().collect();
        // Python's other threads run while this one waits.
        let total = py.detach(|| comm.allreduce(&mine, Sum)).map_err(raise)?;
        Ok(total.value())
    }

    /// A communicator of the ranks on this host, for the caller to free.
    #[pyfunction]
    fn neighbours<'py>(comm: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, comm) = (comm.py(), from_python(comm)?);
        let handle = py.detach(|| comm.split_by_host()?.to_c()).map_err(raise)?;
        // The handle is freed on return, so Python gets a duplicate.
        (mpi4py_comm(py)?.call_method1("f2py", (handle.fortran(),))?).call_method0("Dup")
    }
}
