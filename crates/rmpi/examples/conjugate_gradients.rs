//! Conjugate gradients for a tridiagonal system whose rows are shared among the ranks.
//!
//! The dot products are exact sums, so every number of ranks prints the same bits.
//!
//! Run it with `rmpirun -n 4 conjugate_gradients`.

use rmpi::op::Max;
use rmpi::{Communicator, Partition};

const UNKNOWNS: usize = 4096;
/// The matrix has this on its diagonal and -1 beside it.
const DIAGONAL: f64 = 2.5;
const TOLERANCE: f64 = 1e-12;

/// This rank's rows of the matrix times the vector, of which `x` is this rank's part.
fn multiply(world: &Communicator, x: &[f64]) -> rmpi::Result<Vec<f64>> {
    let previous = world.rank().checked_sub(1);
    let next = Some(world.rank() + 1).filter(|&rank| rank < world.size());
    let mut padded = [&[0.0], x, &[0.0]].concat();
    world.sendrecv(&x[x.len() - 1], next, &mut padded[0], previous)?;
    world.sendrecv(&x[0], previous, &mut padded[x.len() + 1], next)?;
    Ok(padded
        .windows(3)
        .map(|x| DIAGONAL * x[1] - x[0] - x[2])
        .collect())
}

fn dot(world: &Communicator, a: &[f64], b: &[f64]) -> rmpi::Result<f64> {
    world.exact_sum(a.iter().zip(b).map(|(a, b)| a * b))
}

/// The solution, the iterations taken, and the square of the last residual.
fn solve(world: &Communicator, b: Vec<f64>) -> rmpi::Result<(Vec<f64>, usize, f64)> {
    let mut x = vec![0.0; b.len()];
    let (mut direction, mut residual) = (b.clone(), b);
    let mut squared = dot(world, &residual, &residual)?;
    let mut iterations = 0;
    while squared.sqrt() > TOLERANCE && iterations < UNKNOWNS {
        let product = multiply(world, &direction)?;
        let step = squared / dot(world, &direction, &product)?;
        for i in 0..x.len() {
            x[i] += step * direction[i];
            residual[i] -= step * product[i];
        }
        let previous = std::mem::replace(&mut squared, dot(world, &residual, &residual)?);
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + squared / previous * *direction;
        }
        iterations += 1;
    }
    Ok((x, iterations, squared))
}

pub fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    assert!(world.size() <= UNKNOWNS, "there are more ranks than rows");
    let rows = Partition::even(UNKNOWNS, world.size()).ranges()[world.rank()].clone();
    let expected: Vec<f64> = rows.map(|row| (row * row % 97) as f64 / 97.0).collect();

    let (x, iterations, squared) = solve(&world, multiply(&world, &expected)?)?;

    let errors = x
        .iter()
        .zip(&expected)
        .map(|(x, expected)| (x - expected).abs());
    let error = world.allreduce(&errors.fold(0.0, f64::max), Max)?;
    assert!(
        squared.is_finite() && error < 1e-10,
        "the solution is off by {error:e}"
    );
    if world.rank() == 0 {
        println!(
            "conjugate_gradients: correct after {iterations} iterations (residual² {squared:e})"
        );
    }
    Ok(())
}
