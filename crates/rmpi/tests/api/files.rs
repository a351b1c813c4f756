//! Files on real processes. The core's own tests hold views and collective access against a model.

use std::io::SeekFrom;
use std::time::Duration;

use rmpi::file::{File, FileView, Position};
use rmpi::{Communicator, ErrorClass, Result};

use crate::{assert_fails, large};

#[allow(dead_code, reason = "its `main` reads the command line")]
#[path = "../../examples/checkpoint.rs"]
mod checkpoint;

/// A file that every rank names alike and that leaves nothing behind.
fn scratch(world: &Communicator) -> Result<File> {
    let mut process = std::process::id();
    world.broadcast(&mut process, 0)?;
    let path = format!("{}/file-{process}", env!("CARGO_TARGET_TMPDIR"));
    File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .delete_on_close(true)
        .open(world, path)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, rmpi::Datatype)]
struct Padded {
    kind: u8,
    mass: f64,
}

#[rmpi_test::test(ranks = 4, hosts = 2)]
fn structs_interleave_without_their_padding(world: Communicator) -> Result<()> {
    let (file, size) = (scratch(&world)?, world.size());
    let item = |index: usize| Padded {
        kind: index as u8,
        mass: index as f64,
    };
    file.set_view(FileView::strided::<Padded>(world.rank(), 1, size)?)?;
    let own: Vec<_> = (world.rank()..400).step_by(size).map(item).collect();
    file.write_all(&own, Position::Own)?;
    assert_eq!((file.size()?, file.seek(SeekFrom::End(0))?), (400 * 9, 100));

    file.set_view(FileView::of::<Padded>()?)?;
    let mut all = vec![Padded::default(); 500];
    assert_eq!(file.read(&mut all, 0)?, 400);
    assert!(all[..400].iter().copied().eq((0..400).map(item)));
    assert_fails(file.write(&1u8, 0), ErrorClass::Type, "whole number");
    file.close()
}

#[rmpi_test::test(ranks = 2)]
fn large_transfers_go_on_in_the_background(world: Communicator) -> Result<()> {
    let (file, rank) = (scratch(&world)?, world.rank());
    file.set_view(FileView::of::<u64>()?.external32())?;
    let len = large(0).len();
    file.writing(large(rank as u64), rank * len)
        .start()?
        .wait()?;
    file.sync()?;
    let mut theirs = vec![0u64; len];
    world.scope(|scope| {
        file.reading(&mut theirs[..], (1 - rank) * len)
            .start_in(scope)
            .map(drop)
    })?;
    assert_eq!(theirs, large(1 - rank as u64));
    file.close()
}

#[rmpi_test::test(ranks = 1)]
fn a_write_whose_request_is_dropped_ends_before_the_file_or_the_job(world: Communicator) {
    const BYTES: usize = 1 << 20;
    let endings: [fn(File) -> Result<()>; 3] =
        [|file| file.sync(), File::close, |_| rmpi::finalize()];
    for ending in endings {
        let name = tempfile::NamedTempFile::new().unwrap();
        let file = File::create(&world, &name).unwrap();
        let alternate_bytes = FileView::strided::<u8>(1, 1, 2).unwrap();
        file.set_view(alternate_bytes).unwrap();
        drop(file.writing(vec![1u8; BYTES], 0).start().unwrap());
        ending(file).unwrap();
        assert!(std::fs::read(&name).unwrap() == [0, 1].repeat(BYTES));
    }
}

#[rmpi_test::test(ranks = 3, setting = "btl=tcp,self")]
fn atomic_accesses_never_mix(world: Communicator) -> Result<()> {
    let file = scratch(&world)?;
    file.set_view(FileView::strided::<u8>(0, 1, 2000)?)?;
    file.set_atomic(true)?;
    for _ in 0..20 {
        let mut seen = [0u8; 200];
        file.write(&[world.rank() as u8; 200], 0)?;
        file.read(&mut seen, 0)?;
        assert_eq!(seen, [seen[0]; 200]);
    }
    file.close()
}

/// Rank 0 keeps the shared pointer, and makes no MPI call until the other rank has used it.
#[rmpi_test::test(ranks = 2)]
fn the_shared_pointer_is_served_while_rank_zero_computes(world: Communicator) -> Result<()> {
    let file = scratch(&world)?;
    if world.rank() == 0 {
        while file.size()? < 20 {
            std::thread::sleep(Duration::from_millis(1));
        }
    } else {
        (0..10).try_for_each(|_| file.write(&[1u8, 2], Position::Shared))?;
    }
    assert_eq!(file.shared_position()?, 20);
    file.close()
}

#[rmpi_test::test(ranks = 2)]
fn a_file_that_is_never_closed_lets_the_job_end(world: Communicator) -> Result<()> {
    let file = File::options().write(true).open(&world, "/dev/null")?;
    assert_fails(
        file.read(&mut 0u8, 0),
        ErrorClass::Access,
        "only for writing",
    );
    if world.rank() == 1 {
        std::mem::forget(file);
    }
    Ok(())
}

#[rmpi_test::test(ranks = [1, 4])]
fn a_checkpoint_is_read_back_by_fewer_ranks(world: Communicator) -> Result<()> {
    checkpoint::write_then_read(&world)
}
