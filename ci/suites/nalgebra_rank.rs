//! nalgebra's types as data, and a task of rayon's that panics.

use nalgebra::{DMatrix, Matrix2, Point3, Vector3};
use rayon::prelude::*;
use rmpi::Pod;
use rmpi::op::{Product, Sum};

#[derive(Clone, Copy, Debug, PartialEq, rmpi::Datatype)]
struct Particle {
    #[datatype(pod)]
    position: Point3<f64>,
    species: u8,
}

fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    let (me, ranks) = (world.rank(), 0..world.size());
    let force = |rank| Vector3::new(rank as f64, 1.0, -2.0);
    assert_eq!(
        world.allreduce(&Pod(force(me)), Sum)?.0,
        ranks.clone().map(force).sum::<Vector3<_>>()
    );
    let step = |rank| Matrix2::new(1, rank as i64, 2, 3);
    assert_eq!(
        world.allreduce(&Pod(step(me)), Product)?.0,
        ranks.clone().map(step).product::<Matrix2<_>>()
    );

    let particle = |rank| Particle {
        position: force(rank).into(),
        species: rank as u8,
    };
    assert_eq!(
        world.allgather(&particle(me))?,
        Vec::from_iter(ranks.clone().map(particle))
    );
    let mut matrix = DMatrix::from_element(3, 5, 1);
    world.allreduce_in_place(matrix.as_mut_slice(), Sum)?;
    assert_eq!(matrix, DMatrix::from_element(3, 5, world.size()));

    let task = || {
        (0..1000)
            .into_par_iter()
            .for_each(|item| assert!(item % 500 != 7, "on purpose"))
    };
    assert!(world.all(rmpi::catch_panic(task).is_err())?);
    if me == 0 {
        println!("nalgebra and rayon: correct on {} ranks", world.size());
    }
    Ok(())
}
