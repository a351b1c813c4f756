//! What a scope holds, and the program's own errors inside one.

use std::error::Error;
use std::io;
use std::num::ParseIntError;
use std::sync::Arc;

use rmpi::{Communicator, ErrorClass, Result};

use crate::{assert_fails, large};

#[rmpi_test::test(ranks = 1)]
fn kept_data_lasts_until_the_operations_have_ended(world: Communicator) -> Result<()> {
    let (data, mut received) = (Arc::<[u64]>::from(large(1)), large(2));
    world.scope(|scope| {
        scope.send_view(Arc::clone(&data), 0)?;
        assert_eq!(Arc::strong_count(&data), 2);
        scope.recv_view(&mut received[..], 0).map(drop)
    })?;
    assert_eq!((Arc::strong_count(&data), received), (1, large(1)));

    world.window::<u64>(data.len())?.fence(|epoch| {
        epoch.put(epoch.keep(Arc::clone(&data)), (0, 0))?;
        assert_eq!(Arc::strong_count(&data), 2);
        Ok(())
    })?;
    assert_eq!(Arc::strong_count(&data), 1);
    Ok(())
}

/// It would not compile if `send` and `recv` moved their references.
#[rmpi_test::test(ranks = 1)]
fn references_are_only_lent(world: Communicator) -> Result<()> {
    let mut row = [1, 2, 0, 0];
    let (edge, ghost) = row.split_at_mut(2);
    world.scope(|scope| {
        scope.send(edge, 0)?;
        scope.send(edge, None)?;
        scope.recv(ghost, 0).map(drop)
    })?;
    assert_eq!(edge, ghost);
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn the_programs_errors_leave_a_scope(world: Communicator) -> Result<()> {
    let (folder, mut untouched) = (tempfile::tempdir()?, 0);
    let read = || std::fs::read(folder.path().join("missing"));
    let outcome = world.scope(|scope| {
        scope.recv(&mut untouched, 0)?;
        Ok(read()?)
    });
    assert_fails(outcome.clone(), ErrorClass::Io, "No such file");
    assert_eq!(
        io::Error::from(outcome.unwrap_err()).kind(),
        io::ErrorKind::NotFound
    );

    let outcome = world.try_scope(|scope| -> Result<u8, Box<dyn Error>> {
        scope.recv(&mut untouched, 0)?;
        Ok("many".parse()?)
    });
    assert!(outcome.unwrap_err().is::<ParseIntError>());
    world.send(&7, 0)?;
    assert_eq!((world.recv::<i32>(0)?.0, untouched), (7, 0));

    let mut too_short = 0u8;
    let outcome = world.try_scope(|scope| -> io::Result<()> {
        scope.recv(&mut too_short, 0)?;
        Ok(world.send(&7u64, 0)?)
    });
    assert!(outcome.unwrap_err().to_string().contains("truncated"));

    let mut window = world.window::<u8>(1)?;
    assert_fails(
        window.fence(|_| Ok(read()?)),
        ErrorClass::Io,
        "No such file",
    );
    let outcome = window.fence(|_| "many".parse::<u8>().map_err(rmpi::Error::other));
    assert!(
        outcome
            .unwrap_err()
            .downcast_ref::<ParseIntError>()
            .is_some()
    );
    Ok(())
}
