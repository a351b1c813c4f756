//! Heat diffusion on a square plate with cold edges, cut into a grid of tiles that exchange halos.
//!
//! The plate starts as a product of sines, which each step only scales, so the answer is known.
//!
//! Run it with `rmpirun -n 4 heat`.

use std::f64::consts::PI;

use rmpi::op::Max;
use rmpi::{Disjoint, Partition, Shape};

/// Points along each side, without the edges.
const SIDE: usize = 64;
const STEPS: i32 = 50;
/// Diffusivity times the time step, over the square of the spacing. It is stable up to 1/4.
const RATE: f64 = 0.2;
const ANGLE: f64 = PI / (SIDE + 1) as f64;

pub fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    let dimensions: [usize; 2] = rmpi::balanced_dimensions(world.size())?;
    assert!(dimensions[0] <= SIDE, "there are more tiles than rows");
    let grid = (world.cartesian(&dimensions, &[false, false])?).expect("every rank has a tile");
    let ((above, below), (left, right)) = (grid.shift(0, 1)?, grid.shift(1, 1)?);
    let [rows, columns] = [0, 1].map(|axis| {
        Partition::even(SIDE, dimensions[axis]).ranges()[grid.coordinates()[axis]].clone()
    });

    // A tile is stored with a frame of ghost points, which stay zero at the plate's edges.
    let (height, width) = (rows.len(), columns.len());
    let stride = width + 2;
    let row = |y| Shape::range(y * stride + 1..y * stride + 1 + width);
    let column = |x| Shape::strided(stride + x, height, stride);
    let halo = Disjoint::new(
        [row(1)?, row(height)?, column(1)?, column(width)?],
        [row(0)?, row(height + 1)?, column(0)?, column(width + 1)?],
    )?;
    let neighbors = [above, below, left, right];
    let points = || (1..=height).flat_map(|y| (1..=width).map(move |x| (y, x)));
    let start = |y: usize, x: usize| {
        (ANGLE * (rows.start + y) as f64).sin() * (ANGLE * (columns.start + x) as f64).sin()
    };

    let mut tile = vec![0.0; (height + 2) * stride];
    let mut next = tile.clone();
    for (y, x) in points() {
        tile[y * stride + x] = start(y, x);
    }
    for _ in 0..STEPS {
        let (borders, mut ghosts) = halo.of(&mut tile)?;
        grid.scope(|scope| {
            for ((border, ghost), neighbor) in borders.iter().zip(&mut ghosts).zip(neighbors) {
                scope.recv(ghost, neighbor)?;
                scope.send(border, neighbor)?;
            }
            Ok(())
        })?;
        for at in points().map(|(y, x)| y * stride + x) {
            let around = tile[at - stride] + tile[at + stride] + tile[at - 1] + tile[at + 1];
            next[at] = tile[at] + RATE * (around - 4.0 * tile[at]);
        }
        std::mem::swap(&mut tile, &mut next);
    }

    let decay = (1.0 - 4.0 * RATE * (1.0 - ANGLE.cos())).powi(STEPS);
    let errors = points().map(|(y, x)| (tile[y * stride + x] - decay * start(y, x)).abs());
    let error = grid.allreduce(&errors.fold(0.0, f64::max), Max)?;
    assert!(error < 1e-12, "the temperature is off by {error:e}");
    if grid.rank() == 0 {
        println!("heat: correct on {dimensions:?} tiles after {STEPS} steps (error {error:.1e})");
    }
    Ok(())
}
