use rmpi::op::Sum;
use rmpi::{Communicator, Data, Datatype, Disjoint, ErrorClass, Result, Shape};

use crate::assert_fails;

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
struct Padded {
    small: u8,
    large: u32,
    medium: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
struct Generic<T, const N: usize>(u8, [T; N]);

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
#[repr(C, packed)]
struct Packed(u8, u64);

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
struct Nothing;

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
struct Point {
    x: f64,
    y: f64,
}

impl rmpi::op::Number for Point {}

/// The data as it arrives in a vector of `T`.
fn sent_as<T: Datatype>(world: &Communicator, data: &(impl Data + ?Sized)) -> Result<Vec<T>> {
    world.scope(|scope| {
        scope.send(data, world.rank())?;
        Ok(world.recv_vec(world.rank())?.0)
    })
}

#[rmpi_test::test(ranks = 1)]
fn fields_travel_in_order_without_padding(world: Communicator) -> Result<()> {
    let padded = Padded {
        small: 1,
        large: 0x0202_0202,
        medium: 0x0303,
    };
    assert!(size_of::<Padded>() > 7);
    assert_eq!(sent_as::<u8>(&world, &padded)?, [1, 2, 2, 2, 2, 3, 3]);
    assert_eq!(sent_as::<Padded>(&world, &[padded; 3])?, [padded; 3]);

    let (nested, flat) = (Generic(9, [padded; 2]), Generic(9, [1.5f64]));
    assert_eq!(sent_as::<u8>(&world, &nested)?.len(), 15);
    assert_eq!(sent_as::<u8>(&world, &flat)?.len(), 9);
    assert_eq!(world.allgather(&[nested; 2])?, [[nested; 2]]);
    assert_eq!(world.allgather(&[Packed(1, 2); 2])?, [[Packed(1, 2); 2]]);
    assert_eq!(sent_as::<u8>(&world, &vec![Nothing; 4])?, []);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn compound_numbers_reduce(world: Communicator) -> Result<()> {
    assert_eq!(
        world.allreduce(&Point { x: 1.0, y: 2.0 }, Sum)?,
        Point { x: 2.0, y: 4.0 }
    );
    #[cfg(feature = "complex")]
    {
        let i = rmpi::Complex::new(0.0, 1.0);
        assert_eq!(
            world.allreduce(&i, rmpi::op::Product)?,
            rmpi::Complex::new(-1.0, 0.0)
        );
    }
    #[cfg(feature = "half")]
    {
        assert_eq!(
            world.allreduce(&rmpi::f16::from_f32(1.5), Sum)?.to_f32(),
            3.0
        );
        assert_eq!(
            world.allreduce(&rmpi::bf16::from_f32(1.5), Sum)?.to_f32(),
            3.0
        );
    }
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn shapes_select_items(world: Communicator) -> Result<()> {
    let items = Vec::from_iter(0..12);
    let selected = |shape: Shape<i32>| sent_as::<i32>(&world, &shape.of(&items)?);
    assert_eq!(selected(Shape::strided(3, 3, 4)?)?, [3, 7, 11]);
    assert_eq!(selected(Shape::blocks(1, 2, 2, 5)?)?, [1, 2, 6, 7]);
    assert_eq!(selected(Shape::indexed([10..12, 0..1])?)?, [10, 11, 0]);
    assert_eq!(
        selected(Shape::subarray(&[3, 4], &[1..3, 2..4])?)?,
        [6, 7, 10, 11]
    );
    assert_eq!(
        selected(Shape::from_layout(i32::layout().vector(2, 1, 2)?, 2)?)?,
        [0, 2, 3, 5]
    );
    assert_eq!(selected(Shape::range(40..40)?)?, []);

    let mut target = [0; 5];
    world.sendrecv(
        &[7, 8],
        0,
        &mut Shape::strided(1, 2, 3)?.of_mut(&mut target)?,
        0,
    )?;
    assert_eq!(target, [0, 7, 0, 0, 8]);
    Ok(())
}

#[test]
fn shapes_cannot_reach_outside_or_into_padding() -> Result<()> {
    assert_fails(
        Shape::strided(3, 3, 4)?.of(&[0; 11]),
        ErrorClass::Buffer,
        "item 12",
    );
    assert!(Shape::<u64>::strided(usize::MAX / 4, 1, 1).is_err());
    assert!(Shape::<u64>::strided(0, 1 << 40, 1 << 40).is_err());
    let backwards = u8::layout().vector(2, 1, -1)?;
    assert_fails(
        Shape::<u8>::from_layout(backwards, 1),
        ErrorClass::Type,
        "before the start",
    );
    let shrunk = u64::layout().resized(0, 1)?;
    assert_fails(
        Shape::<u8>::from_layout(shrunk, 2)?.of(&[0; 8]),
        ErrorClass::Buffer,
        "item 9",
    );
    assert_fails(
        Shape::<Padded>::from_layout(u8::layout(), 8),
        ErrorClass::Type,
        "padding",
    );

    let (evens, odds) = (Shape::<u8>::strided(0, 4, 2)?, Shape::strided(1, 4, 2)?);
    let apart = Disjoint::new([evens.clone(), evens.clone()], [odds.clone()])?;
    assert_fails(apart.of(&mut [0; 7]), ErrorClass::Buffer, "only 7");
    assert_fails(
        Disjoint::new([Shape::range(0..9)?], [odds]),
        ErrorClass::Buffer,
        "item 1",
    );
    assert_fails(
        Disjoint::new([], [evens, Shape::range(4..5)?]),
        ErrorClass::Buffer,
        "item 4",
    );
    Ok(())
}

#[cfg(feature = "ndarray")]
#[rmpi_test::test(ranks = 1)]
fn ndarray_views_travel_in_logical_order(world: Communicator) -> Result<()> {
    use ndarray::{Array, Array2, s};

    let cube = Array::from_shape_fn((3, 4, 5), |(z, y, x)| 100 * z + 10 * y + x);
    let flat = cube.slice(s![0..1, 1..2, ..]);
    let views = [
        cube.view(),
        cube.t(),
        cube.slice(s![..;-1, 1..;2, ..;-2]),
        cube.slice(s![.., 2..3, 1..4]),
        cube.slice(s![.., 0..0, ..]),
        flat.broadcast((2, 3, 5)).unwrap(),
    ];
    for view in views {
        assert_eq!(
            sent_as::<usize>(&world, &view)?,
            Vec::from_iter(view.iter().copied())
        );
    }

    let mut matrix = Array2::zeros((2, 2)).into_shared();
    let other_owner = matrix.clone();
    world.sendrecv(&[5, 6], 0, &mut matrix.column_mut(1), 0)?;
    assert_eq!(
        (matrix.as_slice(), other_owner.sum()),
        (Some(&[0, 5, 0, 6][..]), 0)
    );
    Ok(())
}
