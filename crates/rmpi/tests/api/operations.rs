//! Each constructor of `Prepare`, in each form.

use rmpi::op::Sum;
use rmpi::{Communicator, ErrorClass, Operation, Partition, Result, Shape};

use crate::assert_fails;

/// Carries out the operation blocking, non-blocking and persistent, and returns the one result.
#[track_caller]
fn in_every_form<'c, B>(make: impl Fn() -> Operation<'c, B>) -> Result<B>
where
    B: Send + PartialEq + std::fmt::Debug + 'static,
{
    let blocking = make().run()?;
    assert_eq!(make().start()?.wait()?, blocking);
    let mut persistent = make().persistent()?;
    persistent.start()?;
    assert_eq!(persistent.into_buffers()?, blocking);
    Ok(blocking)
}

#[rmpi_test::test(ranks = 3, hosts = 2)]
fn data_moves_between_buffers(world: Communicator) -> Result<()> {
    let (me, go) = (world.rank(), world.prepare());
    let mine = || vec![10 * me, 10 * me + 1, 10 * me + 2];
    let backwards = Partition::from_ranges([3..4, 1..3, 0..0]);
    let part = || vec![me + 1; backwards.ranges()[me].len()];

    in_every_form(|| go.barrier())?;
    assert_eq!(in_every_form(|| go.broadcast(mine(), 1))?, [10, 11, 12]);
    assert_eq!(
        in_every_form(|| go.scatter(mine(), vec![0], 2))?.1,
        [20 + me]
    );
    assert_eq!(
        in_every_form(|| go.allgather(vec![me], vec![9; 3]))?.1,
        [0, 1, 2]
    );
    assert_eq!(
        in_every_form(|| go.alltoall(mine(), vec![0; 3]))?.1,
        [me, 10 + me, 20 + me]
    );
    assert_eq!(
        in_every_form(|| go.allgatherv(part(), vec![9; 4], &backwards))?.1,
        [9, 2, 2, 1]
    );
    let scattered =
        in_every_form(|| go.scatterv(vec![9, 2, 2, 1], &backwards, vec![0; part().len()], 0))?;
    assert_eq!(scattered.1, part());

    let room = |len| vec![9; if me == 0 { len } else { 0 }];
    let gathered = in_every_form(|| go.gather(vec![me], room(3), 0))?.1;
    let uneven = in_every_form(|| go.gatherv(part(), room(4), &backwards, 0))?.1;
    assert!(me != 0 || (gathered == [0, 1, 2] && uneven == [9, 2, 2, 1]));
    Ok(())
}

#[rmpi_test::test(ranks = 3)]
fn data_moves_in_place(world: Communicator) -> Result<()> {
    let (me, go) = (world.rank(), world.prepare());
    let own_block = || Vec::from_iter((0..3).map(|rank| if rank == me { me + 1 } else { 0 }));
    let row = || vec![10 * me, 10 * me + 1, 10 * me + 2];
    let ones = Partition::even(3, 3);
    let shapes = [
        Shape::range(0..1)?,
        Shape::range(1..2)?,
        Shape::range(2..3)?,
    ];

    assert_eq!(
        in_every_form(|| go.allgather_in_place(own_block()))?,
        [1, 2, 3]
    );
    assert_eq!(
        in_every_form(|| go.allgatherv_in_place(own_block(), &ones))?,
        [1, 2, 3]
    );
    let column = [me, 10 + me, 20 + me];
    assert_eq!(in_every_form(|| go.alltoall_in_place(row()))?, column);
    assert_eq!(
        in_every_form(|| go.alltoallv_in_place(row(), &ones))?,
        column
    );
    assert_eq!(
        in_every_form(|| go.alltoallw_in_place(row(), &shapes))?,
        column
    );
    if me == 1 {
        assert_eq!(
            in_every_form(|| go.gather_in_place(own_block()))?,
            [1, 2, 3]
        );
        assert_eq!(
            in_every_form(|| go.gatherv_in_place(own_block(), &ones))?,
            [1, 2, 3]
        );
        assert_eq!(in_every_form(|| go.scatter_in_place(row()))?, row());
        assert_eq!(in_every_form(|| go.scatterv_in_place(row(), &ones))?, row());
        assert_eq!(in_every_form(|| go.reduce_in_place(vec![me], Sum))?, [3]);
    } else {
        in_every_form(|| go.gather(vec![me + 1], vec![], 1))?;
        in_every_form(|| go.gatherv(vec![me + 1], vec![], &ones, 1))?;
        assert_eq!(
            in_every_form(|| go.scatter(vec![], vec![0], 1))?.1,
            [10 + me]
        );
        assert_eq!(
            in_every_form(|| go.scatterv(vec![], &ones, vec![0], 1))?.1,
            [10 + me]
        );
        in_every_form(|| go.reduce(vec![me], vec![], Sum, 1))?;
    }
    Ok(())
}

#[rmpi_test::test(ranks = 3, hosts = 2)]
fn reductions_take_every_form(world: Communicator) -> Result<()> {
    let (me, go) = (world.rank(), world.prepare());
    let (mine, sums) = (|| vec![me + 1, 10, 100], [6, 30, 300]);
    assert_eq!(
        in_every_form(|| go.allreduce(mine(), vec![0; 3], Sum))?.1,
        sums
    );
    assert_eq!(in_every_form(|| go.allreduce_in_place(mine(), Sum))?, sums);
    assert_eq!(
        in_every_form(|| go.scan(mine(), vec![0; 3], Sum))?.1[0],
        [1, 3, 6][me]
    );
    assert_eq!(
        in_every_form(|| go.scan_in_place(mine(), Sum))?[0],
        [1, 3, 6][me]
    );
    assert_eq!(
        in_every_form(|| go.exscan(mine(), vec![9; 3], Sum))?.1[0],
        [9, 1, 3][me]
    );
    assert_eq!(
        in_every_form(|| go.exscan_in_place(mine(), Sum))?[0],
        [1, 1, 3][me]
    );
    assert_eq!(
        in_every_form(|| go.reduce_scatter_block(mine(), vec![0], Sum))?.1,
        [sums[me]]
    );
    assert_eq!(
        in_every_form(|| go.reduce_scatter_block_in_place(mine(), Sum))?[0],
        sums[me]
    );
    assert_eq!(
        in_every_form(|| go.reduce_scatter(mine(), vec![0], &[1; 3], Sum))?.1,
        [sums[me]]
    );
    assert_eq!(
        in_every_form(|| go.reduce_scatter_in_place(mine(), &[1; 3], Sum))?[0],
        sums[me]
    );
    Ok(())
}

#[rmpi_test::test(ranks = 3)]
fn shapes_transpose_a_matrix(world: Communicator) -> Result<()> {
    // Each rank has two rows of a 6 by 6 matrix whose entries spell their row and column.
    let rows = 2 * world.rank()..2 * world.rank() + 2;
    let entries = |entry: fn(usize, usize) -> usize| {
        Vec::from_iter(rows.clone().flat_map(|y| (0..6).map(move |x| entry(y, x))))
    };
    let by_rows = (0..3).map(|to| Shape::subarray(&[2, 6], &[0..2, 2 * to..2 * to + 2]));
    let by_columns =
        (0..3).map(|from| Shape::indexed([0, 6, 1, 7].map(|at| 2 * from + at..2 * from + at + 1)));
    let (by_rows, by_columns) = (
        by_rows.collect::<Result<Vec<_>>>()?,
        by_columns.collect::<Result<Vec<_>>>()?,
    );

    let (matrix, mut transposed) = (entries(|y, x| 10 * y + x), [0; 12]);
    world.scope(|scope| {
        let transpose = world
            .prepare()
            .alltoallw(&matrix, &by_rows, &mut transposed, &by_columns);
        transpose.start_in(scope).map(drop)
    })?;
    assert_eq!(transposed[..], entries(|y, x| 10 * x + y));
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn persistent_operations_follow_their_buffers(world: Communicator) -> Result<()> {
    let (go, peer) = (world.prepare(), 1 - world.rank());
    let mut send = go.send(Vec::new(), peer).persistent()?;
    let mut recv = go.recv(Vec::new(), peer).persistent()?;
    let mut total = go.allreduce_in_place(Vec::new(), Sum).persistent()?;
    for len in [1, 50_000, 3] {
        *send.buffers()? = vec![len; len];
        *recv.buffers()? = vec![0; len];
        *total.buffers()? = vec![len; len];
        recv.start()?;
        send.start()?;
        total.start()?;
        assert_fails(recv.start(), ErrorClass::Request, "is started");
        assert_fails(total.buffers(), ErrorClass::Request, "is started");
        rmpi::wait_all([&mut total, &mut send])?;
        assert_eq!(*recv.wait()?.0, vec![len; len]);
        assert_eq!(*total.buffers()?, vec![2 * len; len]);
    }
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn blocking_and_nonblocking_collectives_have_an_order_each(world: Communicator) -> Result<()> {
    let start = || world.prepare().allreduce_in_place(vec![1], Sum).start();
    let early = (world.rank() == 0).then(start).transpose()?;
    assert_eq!(world.allreduce(&10, Sum)?, 20);
    assert_eq!(early.map_or_else(start, Ok)?.wait()?, [2]);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn parts_stay_inside_their_buffer(world: Communicator) -> Result<()> {
    let gather = |parts| {
        world
            .prepare()
            .allgatherv(&[1, 2], vec![0; 4], &parts)
            .run()
    };
    assert_fails(
        gather(Partition::from_counts([2, 3])),
        ErrorClass::Count,
        "only 4",
    );
    assert_fails(
        gather(Partition::from_ranges([0..2, 1..3])),
        ErrorClass::Buffer,
        "overlap",
    );
    let far = [Shape::range(0..1)?, Shape::range(2..3)?];
    let exchange = world.prepare().alltoallw_in_place(vec![0; 2], &far);
    assert_fails(exchange.run(), ErrorClass::Buffer, "only 2");
    Ok(())
}
