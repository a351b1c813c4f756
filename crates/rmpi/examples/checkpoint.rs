//! A checkpoint of a grid, written by N ranks and read back by M.
//!
//! ```text
//! rmpirun -n 4 checkpoint write grid.dat
//! rmpirun -n 3 checkpoint read grid.dat
//! rmpirun -n 4 checkpoint            # both, with one reader fewer, in a file that it then deletes
//! ```
//!
//! The file holds the grid in its natural order, so it does not depend on who wrote it. Each rank
//! has a band of columns, which is a small piece of every row.

use std::ops::Range;

use rmpi::file::{File, FileView};
use rmpi::{Communicator, Error, ErrorClass, Result};

const FORMAT_VERSION: u64 = 1;
const ROWS: usize = 300;
const COLUMNS: usize = 500;

#[derive(Clone, Copy, Default, rmpi::Datatype)]
#[repr(C)]
struct Header {
    version: u64,
    rows: u64,
    columns: u64,
}

fn main() -> Result<()> {
    let world = rmpi::init()?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [action, path] if action == "write" => write(&world, path),
        [action, path] if action == "read" => read(&world, path),
        [] => write_then_read(&world),
        _ => Err(Error::new(
            ErrorClass::Arg,
            "usage: checkpoint [write FILE | read FILE]",
        )),
    }
}

pub fn write_then_read(world: &Communicator) -> Result<()> {
    let mut process = std::process::id();
    world.broadcast(&mut process, 0)?;
    let path = format!("checkpoint-{process}.dat");
    write(world, &path)?;
    let reads = world.rank() < (world.size() - 1).max(1);
    if let Some(readers) = world.split(reads.then_some(0), 0)? {
        read(&readers, &path)?;
    }
    if world.rank() == 0 {
        File::delete(&path)?;
    }
    Ok(())
}

fn write(comm: &Communicator, path: &str) -> Result<()> {
    let header = Header {
        version: FORMAT_VERSION,
        rows: ROWS as u64,
        columns: COLUMNS as u64,
    };
    let file = File::create(comm, path)?;
    file.set_view(view_of_band(comm, header)?)?;
    file.write_all(&values(ROWS, band(comm, COLUMNS)), 0)?;
    // The header goes last, so that a checkpoint that was cut short is never taken for a whole one.
    file.sync()?;
    file.set_view(FileView::of::<Header>()?)?;
    if comm.rank() == 0 {
        file.write(&header, 0)?;
    }
    file.sync()?;
    file.close()?;
    if comm.rank() == 0 {
        println!("{} ranks wrote {ROWS} x {COLUMNS} values", comm.size());
    }
    Ok(())
}

fn read(comm: &Communicator, path: &str) -> Result<()> {
    let file = File::open(comm, path)?;
    let mut header = Header::default();
    file.read_all(&mut header, 0)?;
    if header.version != FORMAT_VERSION {
        return Err(Error::new(
            ErrorClass::Io,
            format!("{path} is not a whole checkpoint of version {FORMAT_VERSION}"),
        ));
    }
    let (rows, columns) = (header.rows as usize, band(comm, header.columns as usize));
    let mut cells = vec![0.0; rows * columns.len()];
    file.set_view(view_of_band(comm, header)?)?;
    let found = file.read_all(&mut cells, 0)?;
    file.close()?;
    if !comm.all(found == cells.len() && cells == values(rows, columns))? {
        return Err(Error::new(
            ErrorClass::Io,
            format!("{path} does not hold what was written"),
        ));
    }
    if comm.rank() == 0 {
        println!("{} ranks read it back: correct", comm.size());
    }
    Ok(())
}

fn band(comm: &Communicator, columns: usize) -> Range<usize> {
    columns * comm.rank() / comm.size()..columns * (comm.rank() + 1) / comm.size()
}

fn view_of_band(comm: &Communicator, header: Header) -> Result<FileView> {
    let columns = band(comm, header.columns as usize);
    let view = FileView::strided::<f64>(columns.start, columns.len(), header.columns as usize)?;
    Ok(view.after(size_of::<Header>() as u64))
}

fn values(rows: usize, columns: Range<usize>) -> Vec<f64> {
    let row = |row: usize| {
        columns
            .clone()
            .map(move |column| row as f64 + column as f64 / 1024.0)
    };
    (0..rows).flat_map(row).collect()
}
