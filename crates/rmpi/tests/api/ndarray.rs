//! Arrays and views of `ndarray` in collectives, scopes and epochs.

use ndarray::{Array, Array2, ArrayView2, Axis, ShapeBuilder, arr0, array, concatenate, s};
use rmpi::op::{self, Max, Sum};
use rmpi::{Communicator, ErrorClass, Partition, Result, Root};

use crate::assert_fails;

/// The matrix of `rank`, whose memory has another order on neighbouring ranks.
fn tile(rank: usize, rows: usize) -> Array2<usize> {
    let shape = (rows, 4).set_f(rank % 2 == 1);
    let mut tile = Array2::zeros(shape);
    if rank % 3 == 2 {
        tile.invert_axis(Axis(1));
    }
    (tile.indexed_iter_mut()).for_each(|((y, x), item)| *item = 1000 * rank + 10 * y + x);
    tile
}

fn sum(ranks: impl Iterator<Item = usize>, rows: usize) -> Array2<usize> {
    ranks.fold(Array2::zeros((rows, 4)), |sum, rank| sum + tile(rank, rows))
}

fn joined(parts: impl Iterator<Item = Array2<usize>>) -> Array2<usize> {
    let parts = Vec::from_iter(parts);
    concatenate(Axis(0), &Vec::from_iter(parts.iter().map(|it| it.view()))).unwrap()
}

fn rows(array: &Array2<usize>, first: usize, count: usize) -> ArrayView2<'_, usize> {
    array.slice(s![first..first + count, ..])
}

#[rmpi_test::test(ranks = 3, hosts = 2, setting = "check=true")]
fn reductions_keep_the_shape(world: Communicator) -> Result<()> {
    let me = world.rank();
    // The second size is past the limits of the short algorithms.
    for height in [6, 6000] {
        let (mine, total) = (tile(me, height), sum(0..3, height));
        assert_eq!(world.allreduce(&mine, Sum)?, total);
        assert_eq!(
            world.allreduce(&mine.t(), |a: usize, b: usize| a + b)?,
            total.t()
        );
        assert_eq!(
            world.allreduce(&mine.column(1), Max)?,
            tile(2, height).column(1)
        );
        assert_eq!(
            world.reduce(&mine, Sum, 1)?,
            (me == 1).then(|| total.clone())
        );
        assert_eq!(world.scan(&mine, Sum)?, sum(0..=me, height));
        assert_eq!(
            world.exscan(&mine, Sum)?,
            (me > 0).then(|| sum(0..me, height))
        );
        let third = height / 3;
        assert_eq!(
            world.reduce_scatter_block(&mine, Sum)?,
            rows(&total, me * third, third)
        );
        let (firsts, counts) = ([0, 1, 1], [1, 0, height - 1]);
        assert_eq!(
            world.reduce_scatter(&mine, &counts, Sum)?,
            rows(&total, firsts[me], counts[me])
        );

        let (mut changed, mut expected) = (tile(me, height), mine);
        world.allreduce_in_place(&mut changed.column_mut(2), Sum)?;
        expected.column_mut(2).assign(&total.column(2));
        assert_eq!(changed, expected);
    }
    assert_eq!(world.allreduce(&arr0(1), Sum)?, arr0(3));
    assert_eq!(world.allreduce(&tile(me, 0), Sum)?.dim(), (0, 4));
    assert_eq!(
        world.allreduce(&tile(me, 2).into_dyn(), Sum)?,
        sum(0..3, 2).into_dyn()
    );

    let mut local = tile(1, 2);
    op::reduce_local(&tile(2, 2), &mut local, Sum)?;
    assert_eq!(local, sum(1..3, 2));
    Ok(())
}

#[rmpi_test::test(ranks = [1, 3], hosts = 2, setting = "check=true")]
fn rows_are_divided_and_joined(world: Communicator) -> Result<()> {
    let (me, size, root) = (world.rank(), world.size(), world.size() / 2);
    let from_each = |part: &dyn Fn(usize) -> Array2<usize>| joined((0..size).map(part));
    let at_root = |all: &Array2<usize>| {
        if me == root {
            all.clone()
        } else {
            Array2::zeros((0, 0))
        }
    };

    let even = from_each(&|rank| tile(rank, 2));
    assert_eq!(world.allgather(&tile(me, 2))?, even);
    assert_eq!(
        world.gather(&tile(me, 2), root)?,
        (me == root).then(|| even.clone())
    );
    assert_eq!(world.scatter(&at_root(&even), root)?, tile(me, 2));
    assert_eq!(
        world.alltoall(&tile(me, 2 * size))?,
        from_each(&|rank| rows(&tile(rank, 2 * size), 2 * me, 2).to_owned())
    );

    let (uneven, counts) = (from_each(&|rank| tile(rank, rank)), Vec::from_iter(0..size));
    let all = world.allgatherv(&tile(me, me))?;
    assert_eq!((&*all, all.part(me)), (&uneven, tile(me, me).view()));
    assert!(all.parts().map(|part| part.nrows()).eq(0..size));
    let gathered = world.gatherv(&tile(me, me), root)?;
    assert_eq!(
        gathered.map(|all| all.into_array()),
        (me == root).then(|| uneven.clone())
    );
    assert_eq!(
        world.scatterv(&at_root(&uneven), &counts, root)?,
        tile(me, me)
    );
    let (height, first) = (uneven.nrows(), (0..me).sum());
    assert_eq!(
        world.alltoallv(&tile(me, height), &counts)?.into_array(),
        from_each(&|rank| rows(&tile(rank, height), first, me).to_owned())
    );

    let cube = Array::from_elem((1, 2, 3), me);
    assert_eq!(world.allgatherv(&cube)?.dim(), (size, 2, 3));
    assert_eq!(
        world.allgatherv(&Array2::<u8>::zeros((2, 0)))?.dim(),
        (2 * size, 0)
    );
    Ok(())
}

#[rmpi_test::test(ranks = 3)]
fn neighbors_and_other_groups_get_rows(world: Communicator) -> Result<()> {
    let (me, line) = (world.rank(), world.cartesian(&[3], &[false])?.unwrap());
    let (left, right) = line.shift(0, 1)?;
    let or_zeroes = |rank: Option<usize>, row| {
        rank.map_or(Array2::zeros((1, 4)), |rank| {
            rows(&tile(rank, 2), row, 1).to_owned()
        })
    };
    let sides = [or_zeroes(left, 0), or_zeroes(right, 0)];
    assert_eq!(
        line.neighbor_allgather(&tile(me, 1))?,
        joined(sides.into_iter())
    );
    let ghosts = [or_zeroes(left, 1), or_zeroes(right, 0)];
    assert_eq!(
        line.neighbor_alltoall(&tile(me, 2))?,
        joined(ghosts.into_iter())
    );
    let present = [left, right].into_iter().flatten();
    assert_eq!(
        *line.neighbor_allgatherv(&tile(me, me))?,
        joined(present.map(|rank| tile(rank, rank)))
    );
    let received = line.neighbor_alltoallv(&tile(me, 2), &[0, 2])?;
    assert_eq!(*received, left.map_or(tile(0, 0), |rank| tile(rank, 2)));

    let side = world.split(me / 2, 0)?.unwrap();
    let across = side.intercommunicator(0, &world, if me < 2 { 2 } else { 0 }, 0)?;
    let root = [Root::Here, Root::Sibling, Root::Rank(0)][me];
    let expected = tile(0, if me == 2 { 3 } else { 0 });
    assert_eq!(across.scatter(&tile(me, 3), root)?, expected);
    assert_eq!(across.scatterv(&tile(me, 3), &[3], root)?, expected);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn shapes_that_do_not_fit_are_errors(world: Communicator) -> Result<()> {
    let me = world.rank();
    let crossed = Array::<u8, _>::zeros([(1, 2, 3), (1, 3, 2)][me]);
    assert_fails(world.allgatherv(&crossed), ErrorClass::Dims, "first axis");
    assert_fails(world.alltoall(&tile(me, 3)), ErrorClass::Count, "3 rows");
    assert_fails(world.scatter(&tile(me, 3), 0), ErrorClass::Count, "3 rows");
    assert_fails(world.allgather(&arr0(1)), ErrorClass::Dims, "shape [2]");
    match me {
        0 => assert_eq!(world.scatter(&tile(0, 2), 0)?, tile(0, 1)),
        _ => assert_fails(
            world.scatter(&array![0usize], 0),
            ErrorClass::Dims,
            "shape [1, 4]",
        ),
    }
    world.barrier()
}

#[rmpi_test::test(ranks = 3)]
fn every_form_takes_any_strides(world: Communicator) -> Result<()> {
    let (me, go) = (world.rank(), world.prepare());
    let mut persistent = go
        .allreduce_in_place(Box::new(tile(me, 2)), Sum)
        .persistent()?;
    for _ in 0..2 {
        persistent.start()?;
        persistent.wait()?;
    }
    assert_eq!(*persistent.into_buffers()?, sum(0..3, 2) * 3);

    let request = go
        .allreduce(Box::new(tile(me, 2)), Box::new(tile(me + 1, 2)), Sum)
        .start()?;
    let executor = tokio::runtime::Builder::new_current_thread().build()?;
    assert_eq!(*executor.block_on(request)?.1, sum(0..3, 2));

    let (mine, mut grid) = ([me], Array2::from_elem((4, 2), 9));
    world.scope(|scope| {
        let (column, parts) = (
            scope.keep(grid.column_mut(1)),
            Partition::from_ranges([3..4, 0..1, 1..2]),
        );
        go.allgatherv(&mine, column, &parts)
            .start_in(scope)
            .map(drop)
    })?;
    assert_eq!(grid, array![[9, 1], [9, 2], [9, 9], [9, 0]]);

    // Its two rows are no whole number for each rank.
    let mut turned = Array2::zeros((2, 3).f());
    go.allgather(&[me, me + 10], &mut turned).run()?;
    assert_eq!(turned, array![[0, 10, 1], [11, 2, 12]]);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn views_are_passed_by_value(world: Communicator) -> Result<()> {
    let (me, peer) = (world.rank(), 1 - world.rank());
    let (mine, mut ghosts, theirs) = (tile(me, 40_000), tile(7, 40_000), tile(peer, 40_000));
    world.scope(|scope| {
        scope.send_view(mine.row(0), (peer, 0))?;
        scope.send_view(mine.column(3), (peer, 1))?;
        let (row, column) = ghosts.multi_slice_mut((s![0, ..], s![1.., 0]));
        scope.recv_view(row, (peer, 0))?;
        scope.send_view(mine.slice(s![1.., 2]), (peer, 2))?;
        let (column, _) = scope.recv_view(column, (peer, 2))?.wait()?;
        assert_eq!(*column, theirs.slice(s![1.., 2]));
        assert_eq!(
            world.recv_vec::<usize>((peer, 1))?.0,
            theirs.column(3).to_vec()
        );
        Ok(())
    })?;
    assert_eq!(ghosts.row(0), theirs.row(0));

    let mut window = world.window::<usize>(4)?;
    window.fence(|epoch| epoch.put(epoch.keep(mine.row(1)), (peer, 0)))?;
    window.fence(|epoch| epoch.get(epoch.keep(ghosts.row_mut(5)), (me, 0)))?;
    assert_eq!(ghosts.row(5), theirs.row(1));
    Ok(())
}
