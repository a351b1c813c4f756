//! The even ranks write a table with parallel HDF5, a row each, and the odd ranks read it.
//!
//!     rmpirun -n 4 write-hdf5 FILE

mod table;

use std::ffi::CString;

use rmpi::op::Sum;
use table::Table;

const COLUMNS: usize = 1000;

fn row(index: usize) -> Vec<f64> {
    (0..COLUMNS)
        .map(|it| (index * COLUMNS + it) as f64)
        .collect()
}

fn main() -> rmpi::Result<()> {
    // This comes before any call of HDF5, which then sees that MPI is running.
    let world = rmpi::init()?;
    let path = std::env::args().nth(1).unwrap_or("table.h5".into());
    let path = CString::new(path).map_err(rmpi::Error::other)?;

    let is_writer = world.rank() % 2 == 0;
    let half = (world.split(usize::from(is_writer), 0)?).expect("every rank gave a colour");
    let rows = world.size().div_ceil(2);
    let handle = half.to_c()?;

    if is_writer {
        Table::create(&handle, &path, [rows, COLUMNS])?
            .write_row(half.rank(), &row(half.rank()))?;
    }
    world.barrier()?;

    let mut checked = 0;
    if !is_writer {
        let table = Table::open(&handle, &path)?;
        for index in (half.rank()..rows).step_by(half.size()) {
            assert_eq!(table.read_row(index, COLUMNS)?, row(index));
            checked += 1;
        }
    }
    if let Some(checked) = world.reduce(&checked, Sum, 0)? {
        println!("{rows} rows written, {checked} read back and correct");
    }
    Ok(())
}
