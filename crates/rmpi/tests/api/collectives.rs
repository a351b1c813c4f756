//! The short forms. The algorithms behind them are held against a reference in `rmpi-core`.

use rmpi::op::{self, BitXor, LogicalAnd, Max, MaxLoc, Min, MinLoc, Product, Sum};
use rmpi::{Communicator, ErrorClass, Located, Result};

use crate::assert_fails;

/// What `from` has for `to`: a length that is uneven and sometimes zero.
fn parcel(from: usize, to: usize) -> Vec<usize> {
    vec![from * 100 + to; (from + 2 * to) % 4]
}

#[rmpi_test::test(ranks = [1, 2, 5], hosts = 2)]
fn equal_blocks_move(world: Communicator) -> Result<()> {
    let (me, size, root) = (world.rank(), world.size(), world.size() - 1);
    let pairs: Vec<_> = (0..size).flat_map(|rank| [rank, rank + 50]).collect();
    let arrays = pairs.as_chunks::<2>().0;
    assert_eq!(world.allgather(&[me, me + 50][..])?, pairs);
    assert_eq!(world.allgather(&[me, me + 50])?, arrays);
    assert_eq!(
        world.gather(&[me, me + 50], root)?,
        (me == root).then(|| arrays.to_vec())
    );

    let mut given = if me == root { pairs.clone() } else { vec![] };
    assert_eq!(world.scatter(&given, root)?, [me, me + 50]);
    world.broadcast_vec(&mut given, root)?;
    assert_eq!(given, pairs);

    let row = Vec::from_iter((0..size).map(|to| [me, to]));
    assert_eq!(
        world.alltoall(&row)?,
        Vec::from_iter((0..size).map(|from| [from, me]))
    );
    Ok(())
}

#[rmpi_test::test(ranks = [1, 2, 5], hosts = 2)]
fn uneven_counts_are_inferred(world: Communicator) -> Result<()> {
    let (me, size, root) = (world.rank(), world.size(), world.size() / 2);
    let outgoing: Vec<_> = (0..size).map(|to| parcel(me, to)).collect();
    let (items, counts) = (
        outgoing.concat(),
        Vec::from_iter(outgoing.iter().map(Vec::len)),
    );
    let addressed_to = |to| (0..size).map(move |from| parcel(from, to));

    assert!(
        world
            .alltoallv(&items, &counts)?
            .parts()
            .eq(addressed_to(me))
    );
    assert!(world.allgatherv(&outgoing[0])?.parts().eq(addressed_to(0)));
    assert_eq!(world.scatterv(&items, &counts, root)?, parcel(root, me));
    match world.gatherv(&outgoing[root], root)? {
        Some(all) => assert!(me == root && all.parts().eq(addressed_to(root))),
        None => assert_ne!(me, root),
    }
    Ok(())
}

#[rmpi_test::test(ranks = 4, hosts = 2)]
fn predefined_operations_reduce(world: Communicator) -> Result<()> {
    let me = world.rank();
    assert_eq!(world.allreduce(&(me + 1), Product)?, 24);
    assert_eq!(
        world.allreduce(&[me as f32, -(me as f32)], Min)?,
        [0.0, -3.0]
    );
    assert_eq!(world.allreduce(&vec![[me, 1]; 2], Sum)?, [[6, 4]; 2]);
    assert_eq!(world.allreduce(&(3u8 << me), BitXor)?, 0b10001);
    assert_eq!(world.allreduce(&[me, 5], LogicalAnd)?, [0, 1]);
    assert_eq!(world.reduce(&me, Max, 1)?, (me == 1).then_some(3));
    assert_eq!(world.scan(&me, Sum)?, [0, 1, 3, 6][me]);
    assert_eq!(
        world.exscan(&(me + 1), Sum)?,
        [None, Some(1), Some(3), Some(6)][me]
    );
    assert_eq!(world.reduce_scatter_block(&[0, 1, 2, 3], Sum)?, [4 * me]);
    let shares: [&[i32]; 4] = [&[4, 8], &[], &[12], &[]];
    assert_eq!(
        world.reduce_scatter(&[1, 2, 3], &[2, 0, 1, 0], Sum)?,
        shares[me]
    );
    assert_eq!(
        (world.all(me > 0)?, world.any(me == 3)?, world.all(true)?),
        (false, true, true)
    );

    let at = |value, index| Located { value, index };
    let mine = at([2.0, 0.5, 7.0, 0.5][me], me as i32);
    assert_eq!(world.allreduce(&mine, MinLoc)?, at(0.5, 1));
    assert_eq!(world.allreduce(&[mine; 2], MaxLoc)?, [at(7.0, 2); 2]);
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, rmpi::Datatype)]
#[repr(align(64))]
struct Digits {
    count: u8,
    value: u64,
}

#[rmpi_test::test(ranks = 5, hosts = 2)]
fn closures_keep_rank_order(world: Communicator) -> Result<()> {
    let join = |a: Digits, b: Digits| Digits {
        count: a.count + b.count,
        value: a.value * 10u64.pow(b.count.into()) + b.value,
    };
    let value = world.rank() as u64 + 1;
    let mut many = vec![Digits { count: 1, value }; 3000];
    assert_eq!(
        world.scan(&many[0], join)?.value,
        [1, 12, 123, 1234, 12345][world.rank()]
    );
    world.allreduce_in_place(&mut many, join)?;
    assert!(
        many.iter()
            .all(|digits| (digits.count, digits.value) == (5, 12345))
    );
    assert_eq!(world.allreduce(&value, op::commutative(u64::max))?, 5);

    let mut right = [Digits { count: 1, value: 2 }];
    op::reduce_local(&[Digits { count: 1, value: 4 }], &mut right, join)?;
    assert_eq!(right[0].value, 42);
    Ok(())
}

#[rmpi_test::test(ranks = [1, 3, 4])]
fn an_exact_sum_does_not_depend_on_the_ranks(world: Communicator) -> Result<()> {
    let terms = [1e300, 0.1, -1e300, 3e-320, 1e16, 0.2, -1e16, -3e-320];
    let mine = terms.into_iter().skip(world.rank()).step_by(world.size());
    assert_eq!(world.exact_sum(mine)?.to_bits(), (0.1f64 + 0.2).to_bits());
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn counts_that_do_not_fit_are_errors(world: Communicator) -> Result<()> {
    let only_root: &[u8] = [&[1, 2, 3][..], &[]][world.rank()];
    assert_fails(world.scatter(only_root, 0), ErrorClass::Count, "3 items");
    assert_fails(
        world.alltoallv(&[1, 2, 3], &[1, 1]),
        ErrorClass::Count,
        "add up to 2",
    );
    assert_fails(
        world.alltoallv(&[1], &[1]),
        ErrorClass::Count,
        "for 2 ranks",
    );
    assert_fails(world.alltoall(&[1, 2, 3]), ErrorClass::Count, "3");
    assert_fails(world.broadcast(&mut 0, 2), ErrorClass::Root, "2");
    assert_fails(world.neighbor_allgather(&0), ErrorClass::Topology, "");
    world.barrier()
}

#[rmpi_test::test(ranks = 4, hosts = 2, setting = "check=true")]
fn a_rank_is_an_index(world: Communicator) -> Result<()> {
    let me = world.rank();
    macro_rules! each_type {
        ($($type:ty),*) => {$({
            // The tie is decided above the low 32 bits.
            let at = |rank: usize| Located {
                value: [2, 1, 7, 1][rank] as $type,
                index: (4 - rank) << 32 | rank,
            };
            assert_eq!(world.allreduce(&at(me), MinLoc)?, at(3));
            assert_eq!(world.allreduce(&vec![at(me); 3], MaxLoc)?, [at(2); 3]);
        })*};
    }
    each_type!(f32, f64, i16, i32, i64, isize, u32, u64, usize);

    let at = |rank: usize| Located {
        value: rank as f32,
        index: rank,
    };
    let mut best = world.window::<Located<f32, usize>>(1)?;
    best.fence(|epoch| epoch.accumulate(epoch.keep(at(me)), (0, 0), MaxLoc))?;
    assert_eq!(best.lock_shared(0, |epoch| epoch.load((0, 0)))?, at(3));
    let literal: Located<f64> = world.allreduce(
        &Located {
            value: 1.0,
            index: 5,
        },
        MinLoc,
    )?;
    assert_eq!(
        literal.index,
        world
            .allreduce(
                &Located {
                    value: 1.0,
                    index: 5
                },
                MinLoc
            )?
            .index
    );
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn whatever_holds_a_slice_is_divided(world: Communicator) -> Result<()> {
    let items = vec![1u8, 2];
    assert_eq!(world.alltoall(&&items)?, items);
    assert_eq!(world.alltoall(&std::borrow::Cow::from(&items))?, items);
    assert_eq!(world.scatter(&world.allgatherv(&items)?, 0)?, items);
    let nothing: Vec<f64> = world.scatterv(&[], &[0], 0)?;
    assert_eq!(nothing, []);
    Ok(())
}
