use rmpi::op::Sum;
use rmpi::{Any, Communicator, Edge, Result, Root, Shape, Similarity};

#[rmpi_test::test(ranks = 5, hosts = 2)]
fn communicators_are_split_and_created(world: Communicator) -> Result<()> {
    let me = world.rank();
    let copy = world.duplicate()?;
    assert_eq!(world.compare(&copy), Similarity::Congruent);
    copy.send(&1, me)?;
    assert!(world.try_probe(Any)?.is_none());
    assert_eq!(copy.recv::<i32>(Any)?.0, 1);

    let members = |comm: Option<Communicator>| comm.map(|comm| comm.allgather(&me)).transpose();
    let by_parity = members(world.split((me > 0).then_some(me % 2), -(me as i32))?)?;
    assert_eq!(
        by_parity,
        (me > 0).then(|| [vec![4, 2], vec![3, 1]][me % 2].clone())
    );
    let local = world.split_by_host()?.allgather(&me)?;
    assert_eq!(local, if me < 3 { vec![0, 1, 2] } else { vec![3, 4] });

    let all = world.group();
    let chosen = all.include([4, 1, 2])?.difference(&all.include([1])?);
    assert_eq!(chosen.translate(0, &all)?, Some(4));
    assert_eq!(chosen.union(&all).compare(&all), Similarity::Similar);
    assert_eq!(
        members(world.create(&chosen)?)?,
        chosen.rank().map(|_| vec![4, 2])
    );
    if chosen.rank().is_some() {
        assert_eq!(members(world.create_among(&chosen, 3)?)?, Some(vec![4, 2]));
    }
    Ok(())
}

#[rmpi_test::test(ranks = 5)]
fn an_intercommunicator_joins_two_sides(world: Communicator) -> Result<()> {
    let (me, right) = (world.rank(), world.rank() >= 2);
    let side = world.split(usize::from(right), 0)?.unwrap();
    let inter = side.intercommunicator(0, &world, if right { 0 } else { 2 }, 1)?;
    let others = if right { vec![0, 1] } else { vec![2, 3, 4] };
    assert_eq!(inter.remote_group().unwrap().size(), others.len());
    assert_eq!(inter.allgather(&me)?, others);
    assert_eq!(inter.allreduce(&me, Sum)?, others.iter().sum());

    let root = [Root::Sibling, Root::Here]
        .get(me)
        .copied()
        .unwrap_or(Root::Rank(1));
    let share = inter.scatter(&[20, 30, 40], root)?;
    assert_eq!(share, Vec::from_iter(right.then_some(10 * me)));
    assert_eq!(inter.reduce(&me, Sum, root)?, (me == 1).then_some(9));
    let gathered = inter.gatherv(&share, root)?.map(|all| all.into_vec());
    assert_eq!(gathered, (me == 1).then(|| vec![20, 30, 40]));
    assert_eq!(inter.merge(!right)?.allgather(&me)?, [2, 3, 4, 0, 1]);
    Ok(())
}

#[rmpi_test::test(ranks = 7)]
fn a_grid_knows_its_neighbors(world: Communicator) -> Result<()> {
    let Some(grid) = world.cartesian(&[2, 3], &[false, true])? else {
        assert_eq!(world.rank(), 6);
        return Ok(());
    };
    let (me, row, column) = (grid.rank(), grid.rank() / 3, grid.rank() % 3);
    assert_eq!(grid.coordinates(), [row, column]);
    assert_eq!(grid.coordinates_of(grid.rank())?, [row, column]);
    assert_eq!(grid.rank_at(&[1, -1])?, 5);
    let (above, below) = (me.checked_sub(3), (row == 0).then_some(me + 3));
    let (left, right) = (3 * row + (column + 2) % 3, 3 * row + (column + 1) % 3);
    assert_eq!(grid.shift(0, 1)?, (above, below));
    let around = [above.unwrap_or(0), below.unwrap_or(0), left, right];
    assert_eq!(grid.neighbor_allgather(&me)?, around);
    assert_eq!(
        grid.neighbor_allgather(&[me; 3])?,
        around.map(|rank| [rank; 3])
    );
    assert_eq!(grid.neighbor_alltoall(&[1, 2, 3, 4])?[2..], [4, 3]);
    assert_eq!(
        grid.subgrid(&[true, false])?.allgather(&me)?,
        [column, column + 3]
    );
    Ok(())
}

#[rmpi_test::test(ranks = 3)]
fn a_graph_carries_uneven_data(world: Communicator) -> Result<()> {
    let me = world.rank();
    let (before, after) = (Vec::from_iter(0..me), Vec::from_iter(me + 1..3));
    let graph = world.graph(&before, &after)?;
    let all = graph.neighbor_allgatherv(&vec![me; me + 1])?;
    assert!(
        all.parts()
            .eq(before.iter().map(|&from| vec![from; from + 1]))
    );
    let items = Vec::from_iter(after.iter().flat_map(|&to| vec![me; to]));
    let received = graph.neighbor_alltoallv(&items, &after)?;
    assert!(
        received
            .parts()
            .eq(before.iter().map(|&from| vec![from; me]))
    );

    let edge = |source| Edge {
        source,
        destination: (source + 1) % 3,
    };
    let ring = world.graph_from_edges(&Vec::from_iter((0..3).filter(|_| me == 0).map(edge)))?;
    let previous = (me + 2) % 3;
    assert_eq!(
        (ring.sources(), ring.destinations()),
        (vec![previous], vec![(me + 1) % 3])
    );
    let (ends, middle) = ([Shape::strided(0, 2, 2)?], [Shape::range(1..3)?]);
    let exchange = ring
        .prepare()
        .neighbor_alltoallw(vec![me, 9, 7], &ends, vec![5; 4], &middle);
    assert_eq!(exchange.run()?.1, [5, previous, 7, 5]);
    Ok(())
}
