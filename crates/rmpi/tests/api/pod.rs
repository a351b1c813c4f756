//! Types that know bytemuck and not rmpi. `ci/suites/crates` has nalgebra's.

use std::ops::{Add, Mul};

use rmpi::op::{Product, Sum};
use rmpi::{Communicator, Datatype, Pod, Result};

/// `x` becomes `scale * x + shift`.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Affine {
    scale: i64,
    shift: i64,
}

fn affine(scale: i64, shift: i64) -> Affine {
    Affine { scale, shift }
}

impl Add for Affine {
    type Output = Affine;

    fn add(self, other: Affine) -> Affine {
        affine(self.scale + other.scale, self.shift + other.shift)
    }
}

impl Mul for Affine {
    type Output = Affine;

    fn mul(self, inner: Affine) -> Affine {
        affine(
            self.scale * inner.scale,
            self.scale * inner.shift + self.shift,
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
struct Labelled {
    label: u8,
    #[datatype(pod)]
    map: Affine,
}

#[rmpi_test::test(ranks = 3, hosts = 2, setting = "check=true")]
fn foreign_types_travel_and_reduce(world: Communicator) -> Result<()> {
    let (me, all) = (world.rank(), [affine(2, 1), affine(3, 5), affine(-1, 7)]);
    let [a, b, c] = all;
    assert_eq!(Pod::into_vec(world.allgather(&Pod(all[me]))?), all);
    assert_eq!(world.allreduce(&Pod(all[me]), Sum)?.0, a + b + c);
    assert_ne!(a * b * c, c * b * a);
    let mut many = vec![all[me]; 5000];
    world.allreduce_in_place(Pod::slice_mut(&mut many), Product)?;
    assert_eq!(many, [a * b * c; 5000]);

    let request = world.isend(Pod::from_vec(vec![all[me]]), (me + 1) % 3)?;
    assert_eq!(world.recv::<Pod<Affine>>(rmpi::Any)?.0.0, all[(me + 2) % 3]);
    request.wait()?;
    assert_eq!(world.scatter(Pod::slice(&all), 0)?, [Pod(all[me])]);

    let labelled = |rank: usize| Labelled {
        label: rank as u8,
        map: all[rank],
    };
    assert_eq!(Labelled::layout().size(), 17);
    assert_eq!(world.allgather(&labelled(me))?, [0, 1, 2].map(labelled));
    Ok(())
}
