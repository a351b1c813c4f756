//! Divides the job into the groups that run a benchmark.

use rmpi::{Communicator, Result};

use crate::benchmark::{Method, Ranks};
use crate::options::Options;

/// The group sizes to run a benchmark on; none if the job does not suit it.
pub fn sizes(ranks: Ranks, job: usize, method: &Method, options: &Options) -> Vec<usize> {
    match ranks {
        Ranks::All(suits) => suits(job).map(|_| job).into_iter().collect(),
        Ranks::Exactly(wanted) => (wanted <= job).then_some(wanted).into_iter().collect(),
        Ranks::Doubling => {
            let fewest = options.fewest_ranks.unwrap_or(method.fewest_ranks);
            std::iter::successors(Some(fewest), |size| size.checked_mul(2))
                .take_while(|&size| size < job)
                .chain([job])
                .collect()
        }
    }
}

/// A working rank's place. Rank 0 of the job is rank 0 of both communicators.
pub struct Groups {
    /// Every working rank, one group after another.
    pub working: Communicator,
    pub own: Communicator,
    pub own_number: usize,
    pub count: usize,
}

impl Groups {
    /// Collective over `world`; `None` on the ranks left over.
    pub fn form(world: &Communicator, size: usize, options: &Options) -> Result<Option<Groups>> {
        if size == world.size() && options.map.is_none() {
            let (working, own) = (world.clone(), world.clone());
            return Ok(Some(Groups {
                working,
                own,
                own_number: 0,
                count: 1,
            }));
        }
        let place = match options.map {
            Some((rows, columns)) => world.rank() % rows * columns + world.rank() / rows,
            None => world.rank(),
        };
        let count = if options.multi.is_some() {
            world.size() / size
        } else {
            1
        };
        let own_number = place / size;
        let works = own_number < count;
        let working = world.split(works.then_some(0), place as i32)?;
        let own = world.split(works.then_some(own_number), place as i32)?;
        Ok(working.zip(own).map(|(working, own)| Groups {
            working,
            own,
            own_number,
            count,
        }))
    }
}
