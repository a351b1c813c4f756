//! Every collective with seeded arguments, beside the result that a serial program computes.

use fastrand::Rng;
use rmpi_core::Collective::{self, *};
use rmpi_core::{Comm, Group, Rank};
use rmpi_datatype::{Buffer, Datatype, Op};

use crate::vectors::{U64, compose, composition, spaced, values, vector};

pub struct Case {
    pub collective: Collective,
    /// What each buffer must hold afterwards. Send buffers are among them.
    expected: Vec<(Buffer, Vec<u64>)>,
}

impl Case {
    pub fn verify(&self) {
        for (buffer, expected) in &self.expected {
            assert!(
                values(buffer) == *expected,
                "wrong values after {:?}",
                self.collective
            );
        }
    }
}

/// One case of each collective. `longest` bounds the items in a block.
pub fn cases(comm: &Comm, seed: u64, longest: usize) -> Vec<Case> {
    let makers = [
        Maker::barrier,
        Maker::broadcast,
        Maker::gather,
        Maker::scatter,
        Maker::allgather,
        Maker::alltoall,
        Maker::reduce,
        Maker::allreduce,
        Maker::reduce_scatter,
        Maker::scan,
    ];
    let mut rng = Rng::with_seed(seed);
    let mut all = Vec::new();
    for uneven in [false, true] {
        for make in &makers[..makers.len() - usize::from(comm.is_inter())] {
            let mut maker = Maker::new(comm, &mut rng, longest, uneven);
            let collective = make(&mut maker);
            all.push(Case {
                collective,
                expected: maker.expected,
            });
        }
    }
    all
}

/// Ranks are named by their number in the job, so that both groups of an intercommunicator can
/// work out what the other sends.
struct Maker {
    seed: u64,
    me: u32,
    local: Vec<u32>,
    /// Those that this rank exchanges data with.
    peers: Vec<u32>,
    root: u32,
    count: usize,
    uneven: bool,
    in_place: bool,
    commutes: bool,
    /// The same on all ranks, as a reduction needs.
    common_type: Datatype,
    /// For the other collectives, in which layouts may differ.
    own: Rng,
    expected: Vec<(Buffer, Vec<u64>)>,
}

impl Maker {
    fn new(comm: &Comm, rng: &mut Rng, longest: usize, uneven: bool) -> Maker {
        let numbers =
            |group: &Group| -> Vec<u32> { group.members().iter().map(|peer| peer.0).collect() };
        let mut everyone = numbers(&comm.group().union(comm.peer_group()));
        everyone.sort_unstable();
        let (seed, me) = (rng.u64(..), comm.runtime().me().0);
        Maker {
            seed,
            me,
            local: numbers(comm.group()),
            peers: numbers(comm.peer_group()),
            root: everyone[rng.usize(..everyone.len())],
            count: [
                0,
                1,
                rng.usize(..=longest.min(7)),
                rng.usize(..=longest),
                longest,
            ][rng.usize(..5)],
            uneven,
            in_place: rng.bool() && !comm.is_inter(),
            commutes: rng.bool(),
            common_type: if rng.u8(..3) == 0 { spaced() } else { U64 },
            own: Rng::with_seed(seed ^ u64::from(me)),
            expected: Vec::new(),
        }
    }

    fn rng_for(&self, from: u32, to: u32) -> Rng {
        Rng::with_seed(self.seed ^ (u64::from(from) << 40) ^ (u64::from(to) << 20))
    }

    fn terms(&self, from: u32, to: u32, count: usize) -> Vec<u64> {
        let mut rng = self.rng_for(from, to);
        (0..count).map(|_| rng.u64(..)).collect()
    }

    /// The same both ways, as an alltoall in place needs.
    fn length(&self, a: u32, b: u32) -> usize {
        if self.uneven {
            self.rng_for(a.min(b), a.max(b)).usize(..=self.count)
        } else {
            self.count
        }
    }

    fn block(&self, from: u32, to: u32) -> Vec<u64> {
        self.terms(from, to, self.length(from, to))
    }

    fn blocks_to_me(&self) -> Vec<Vec<u64>> {
        self.peers
            .iter()
            .map(|&from| self.block(from, self.me))
            .collect()
    }

    fn blocks_from_me(&self) -> Vec<Vec<u64>> {
        self.peers
            .iter()
            .map(|&to| self.block(self.me, to))
            .collect()
    }

    fn typed(&mut self, datatype: &Datatype, before: &[u64], after: &[u64]) -> Buffer {
        let buffer = vector(datatype, before);
        self.expected
            .push((buffer.slice(0, after.len()), after.to_vec()));
        buffer
    }

    fn buffer(&mut self, before: &[u64], after: &[u64]) -> Buffer {
        let datatype = if self.own.u8(..3) == 0 { spaced() } else { U64 };
        self.typed(&datatype, before, after)
    }

    fn source(&mut self, data: &[u64]) -> Buffer {
        self.buffer(data, data)
    }

    fn target(&mut self, data: &[u64]) -> Buffer {
        self.buffer(&vec![7; data.len()], data)
    }

    fn list(&mut self, before: &[Vec<u64>], after: &[Vec<u64>]) -> Vec<Buffer> {
        before
            .iter()
            .zip(after)
            .map(|(before, after)| self.buffer(before, after))
            .collect()
    }

    /// The blocks before they are gathered: junk, but for this rank's own if it works in place.
    fn ungathered(&self, blocks: &[Vec<u64>]) -> Vec<Vec<u64>> {
        let initial = |(block, &from): (&Vec<u64>, &u32)| {
            if self.in_place && from == self.me {
                block.clone()
            } else {
                vec![7; block.len()]
            }
        };
        blocks.iter().zip(&self.peers).map(initial).collect()
    }

    fn root_argument(&self) -> Rank {
        match self.peers.iter().position(|&peer| peer == self.root) {
            Some(index) => Rank::at(index),
            None if self.root == self.me => Rank::ROOT,
            None => Rank::NULL,
        }
    }

    fn is_root(&self) -> bool {
        self.root == self.me
    }

    /// Whether this rank passes data to or from the root in a buffer of its own.
    fn faces_root(&self) -> bool {
        self.peers.contains(&self.root) && !(self.is_root() && self.in_place)
    }

    fn op(&self) -> Op {
        if self.commutes {
            Op::SUM
        } else {
            composition()
        }
    }

    fn reduced(&self, ranks: &[u32], count: usize) -> Vec<u64> {
        let combine = if self.commutes {
            u64::wrapping_add
        } else {
            compose
        };
        let vectors = ranks.iter().map(|&rank| self.terms(rank, 0, count));
        let total =
            vectors.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| combine(a, b)).collect());
        total.unwrap_or_default()
    }

    fn reduction(
        &mut self,
        count: usize,
        result: &[u64],
        in_place: bool,
    ) -> (Option<Buffer>, Buffer) {
        let (mine, datatype) = (self.terms(self.me, 0, count), self.common_type.clone());
        if in_place {
            return (None, self.typed(&datatype, &mine, result));
        }
        (
            Some(self.typed(&datatype, &mine, &mine)),
            self.typed(&datatype, &vec![7; result.len()], result),
        )
    }

    fn barrier(&mut self) -> Collective {
        Barrier
    }

    fn broadcast(&mut self) -> Collective {
        let (data, root) = (self.block(self.root, 0), self.root_argument());
        let buffer = if self.is_root() || root == Rank::NULL {
            self.source(&data)
        } else {
            self.target(&data)
        };
        Broadcast { buffer, root }
    }

    fn gather(&mut self) -> Collective {
        let root = self.root_argument();
        let send = self
            .faces_root()
            .then(|| self.source(&self.block(self.me, self.root)));
        let after = if self.is_root() {
            self.blocks_to_me()
        } else {
            Vec::new()
        };
        let before = self.ungathered(&after);
        match self.uneven {
            true => Gatherv {
                send,
                recv: self.list(&before, &after),
                root,
            },
            false => Gather {
                send,
                recv: self.buffer(&before.concat(), &after.concat()),
                root,
            },
        }
    }

    fn scatter(&mut self) -> Collective {
        let root = self.root_argument();
        let recv = self
            .faces_root()
            .then(|| self.target(&self.block(self.root, self.me)));
        let blocks = if self.is_root() {
            self.blocks_from_me()
        } else {
            Vec::new()
        };
        match self.uneven {
            true => Scatterv {
                send: self.list(&blocks, &blocks),
                recv,
                root,
            },
            false => Scatter {
                send: self.source(&blocks.concat()),
                recv,
                root,
            },
        }
    }

    fn allgather(&mut self) -> Collective {
        let send = (!self.in_place).then(|| self.source(&self.block(self.me, 0)));
        let after: Vec<_> = self.peers.iter().map(|&from| self.block(from, 0)).collect();
        let before = self.ungathered(&after);
        match self.uneven {
            true => Allgatherv {
                send,
                recv: self.list(&before, &after),
            },
            false => Allgather {
                send,
                recv: self.buffer(&before.concat(), &after.concat()),
            },
        }
    }

    fn alltoall(&mut self) -> Collective {
        let (outgoing, after) = (self.blocks_from_me(), self.blocks_to_me());
        let before = if self.in_place {
            outgoing.clone()
        } else {
            self.ungathered(&after)
        };
        if self.uneven {
            let send = (!self.in_place).then(|| self.list(&outgoing, &outgoing));
            return Alltoallv {
                send,
                recv: self.list(&before, &after),
            };
        }
        let send = (!self.in_place).then(|| self.source(&outgoing.concat()));
        Alltoall {
            send,
            recv: self.buffer(&before.concat(), &after.concat()),
        }
    }

    fn reduce(&mut self) -> Collective {
        let result = if self.is_root() {
            self.reduced(&self.peers, self.count)
        } else {
            Vec::new()
        };
        let (send, recv) = self.reduction(self.count, &result, self.in_place && self.is_root());
        Reduce {
            send,
            recv,
            op: self.op(),
            root: self.root_argument(),
        }
    }

    fn allreduce(&mut self) -> Collective {
        let (send, recv) = self.reduction(
            self.count,
            &self.reduced(&self.peers, self.count),
            self.in_place,
        );
        Allreduce {
            send,
            recv,
            op: self.op(),
        }
    }

    fn reduce_scatter(&mut self) -> Collective {
        // Both groups of an intercommunicator must cut up the same total.
        let each = self.count
            * if self.local == self.peers {
                1
            } else {
                self.peers.len()
            };
        let mut counts = vec![each; self.local.len()];
        for giver in (1..counts.len()).filter(|_| self.uneven) {
            let gift = self.rng_for(giver as u32, 0).usize(..=2 * each).min(each);
            (counts[giver - 1], counts[giver]) = (counts[giver - 1] + gift, each - gift);
        }
        let rank = self.local.iter().position(|&peer| peer == self.me).unwrap();
        let (first, total) = (counts[..rank].iter().sum(), counts.iter().sum());
        let result = self.reduced(&self.peers, total);
        let (send, recv) = self.reduction(total, &result[first..][..counts[rank]], self.in_place);
        match self.uneven {
            true => ReduceScatter {
                send,
                recv,
                counts,
                op: self.op(),
            },
            false => ReduceScatterBlock {
                send,
                recv,
                op: self.op(),
            },
        }
    }

    /// The uneven turn is used for the exclusive scan.
    fn scan(&mut self) -> Collective {
        let rank = self.local.iter().position(|&peer| peer == self.me).unwrap();
        let result = self.reduced(&self.local[..rank + usize::from(!self.uneven)], self.count);
        let (send, recv) = self.reduction(self.count, &result, self.in_place);
        match self.uneven {
            true => Exscan {
                send,
                recv,
                op: self.op(),
            },
            false => Scan {
                send,
                recv,
                op: self.op(),
            },
        }
    }
}
