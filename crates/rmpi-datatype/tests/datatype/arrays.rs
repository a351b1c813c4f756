//! Subarrays and distributed arrays against a test of each index.

use fastrand::Rng;
use rmpi_datatype::{Builtin, Datatype, Distribution, Order};

use crate::of;

/// Asserts that `part` holds just the items of the array whose every index `keeps(dimension, index)`.
fn assert_selects(
    part: &Datatype,
    sizes: &[usize],
    order: Order,
    keeps: impl Fn(usize, usize) -> bool,
) {
    let index = |item: usize, dimension: usize| {
        let faster = if order == Order::C {
            &sizes[dimension + 1..]
        } else {
            &sizes[..dimension]
        };
        item / faster.iter().product::<usize>() % sizes[dimension]
    };
    let total = sizes.iter().product();
    let expected = (0..total)
        .filter(|&item| (0..sizes.len()).all(|dimension| keeps(dimension, index(item, dimension))));
    let items = part
        .runs(0, part.size())
        .flat_map(|run| (0..run.len / 2).map(move |next| run.displacement as usize / 2 + next));
    assert_eq!(items.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    assert_eq!((part.lower_bound(), part.extent()), (0, 2 * total as isize));
}

fn random_array(rng: &mut Rng) -> (Vec<usize>, Order) {
    (
        (0..rng.usize(1..4)).map(|_| rng.usize(1..10)).collect(),
        rng.choice([Order::C, Order::Fortran]).unwrap(),
    )
}

#[test]
fn a_subarray_selects_its_box() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let (sizes, order) = random_array(&mut rng);
        let starts: Vec<_> = sizes.iter().map(|&size| rng.usize(..size)).collect();
        let lens: Vec<_> = sizes
            .iter()
            .zip(&starts)
            .map(|(size, start)| rng.usize(..=size - start))
            .collect();
        let part = of(Builtin::I16)
            .subarray(&sizes, &lens, &starts, order)
            .unwrap();
        assert_selects(&part, &sizes, order, |d, index| {
            (starts[d]..starts[d] + lens[d]).contains(&index)
        });
    }
}

#[test]
fn a_distributed_array_selects_the_ranks_share() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..500 {
        let (sizes, order) = random_array(&mut rng);
        let grid: Vec<_> = sizes.iter().map(|_| rng.usize(1..4)).collect();
        let position: Vec<_> = grid.iter().map(|&side| rng.usize(..side)).collect();
        let rank = grid
            .iter()
            .zip(&position)
            .fold(0, |rank, (side, at)| rank * side + at);
        let choose = |(&size, &side): (&usize, &usize)| match rng.usize(0..5) {
            0 => (Distribution::Block(None), size.div_ceil(side)),
            1 if side == 1 => (Distribution::None, size),
            1 => (Distribution::Cyclic(None), 1),
            len => (Distribution::Cyclic(Some(len)), len),
        };
        let (distributions, lens): (Vec<_>, Vec<_>) = sizes.iter().zip(&grid).map(choose).unzip();
        let part = of(Builtin::I16)
            .darray(
                grid.iter().product(),
                rank,
                &sizes,
                &distributions,
                &grid,
                order,
            )
            .unwrap();
        assert_selects(&part, &sizes, order, |d, index| {
            index / lens[d] % grid[d] == position[d]
        });
    }
}

#[test]
fn contradictory_arguments_are_explained() {
    let outside = Datatype::BYTE
        .subarray(&[4, 4], &[2, 3], &[0, 2], Order::C)
        .unwrap_err();
    assert_eq!(
        outside.to_string(),
        "in dimension 1, 3 items from 2 do not fit in the array's 4"
    );
    let short = Datatype::BYTE
        .darray(2, 0, &[9], &[Distribution::Block(Some(4))], &[2], Order::C)
        .unwrap_err();
    assert_eq!(
        short.to_string(),
        "in dimension 0, 2 blocks of 4 do not cover 9 items"
    );
}
