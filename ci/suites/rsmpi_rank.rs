//! A program for rsmpi, which knows nothing of rmpi.

use mpi::collective::SystemOperation;
use mpi::traits::*;

fn main() {
    let universe = mpi::initialize().unwrap();
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());
    let next = world.process_at_rank((rank + 1) % size);
    let (from_left, status) = mpi::request::scope(|scope| {
        let request = next.immediate_send(scope, &rank);
        let received = world.any_process().receive::<i32>();
        request.wait();
        received
    });
    assert_eq!(
        [from_left, status.source_rank()],
        [(rank + size - 1) % size; 2]
    );

    let mut total = 0;
    world.all_reduce_into(&from_left, &mut total, SystemOperation::sum());
    assert_eq!(total, (0..size).sum());
    let library = mpi::environment::library_version().unwrap();
    assert!(library.starts_with("rmpi"), "{library}");
    if rank == 0 {
        println!("rsmpi: correct on {size} ranks of {library}");
    }
}
