//! The short forms of the collectives that move data: blocking, with results by value.

mod ragged;
mod reduce;

pub use ragged::Ragged;

use crate::data::zeroed_vec;
use crate::{Communicator, Data, DataMut, Datatype, Error, ErrorClass, Partition, Result, Root};

/// # Collectives
///
/// These block, allocate their results, and infer counts, at the cost of a small extra collective
/// where a count is known only to another rank. [`prepare`](Self::prepare) has every collective on
/// the caller's own buffers, in place, non-blocking and persistent.
impl Communicator {
    /// Returns once every rank has called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.prepare().barrier().run()
    }

    /// Copies the root's `data` into every other rank's, which must be as long.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// let mut steps = if world.rank() == 0 { 100 } else { 0 };
    /// world.broadcast(&mut steps, 0)?;
    /// assert_eq!(steps, 100);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn broadcast<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.prepare().broadcast(data, root).run().map(drop)
    }

    /// Makes every rank's `items` equal to the root's, whatever their lengths were.
    #[track_caller]
    pub fn broadcast_vec<T: Datatype>(
        &self,
        items: &mut Vec<T>,
        root: impl Into<Root>,
    ) -> Result<()> {
        let (root, mut len) = (root.into(), items.len());
        self.broadcast(&mut len, root)?;
        if len != items.len() {
            *items = zeroed_vec(len)?;
        }
        self.broadcast(items, root)
    }

    /// The root gets every rank's `data`, all of one length, end to end. The others get `None`.
    #[track_caller]
    pub fn gather<D: Data + ?Sized>(
        &self,
        data: &D,
        root: impl Into<Root>,
    ) -> Result<Option<Vec<D::Item>>> {
        let root = root.into();
        let all = room(
            if self.is_root(root) { self.peers() } else { 0 },
            data.items(),
        )?;
        let (_, all) = self.prepare().gather(data, all, root).run()?;
        Ok(self.is_root(root).then_some(all))
    }

    /// The root gets every rank's `data`, of any lengths. The others get `None`.
    #[track_caller]
    pub fn gatherv<D: Data + ?Sized>(
        &self,
        data: &D,
        root: impl Into<Root>,
    ) -> Result<Option<Ragged<D::Item>>> {
        let root = root.into();
        let mut all = Ragged::zeroed(self.gather(&data.items(), root)?.unwrap_or_default())?;
        (self
            .prepare()
            .gatherv(data, &mut all.items, &all.partition, root))
        .run()?;
        Ok(self.is_root(root).then_some(all))
    }

    /// Every rank's `data`, all of one length, end to end.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// assert_eq!(world.allgather(&world.rank())?, Vec::from_iter(0..world.size()));
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[track_caller]
    pub fn allgather<D: Data + ?Sized>(&self, data: &D) -> Result<Vec<D::Item>> {
        let all = room(self.peers(), data.items())?;
        Ok(self.prepare().allgather(data, all).run()?.1)
    }

    /// Every rank's `data`, of any lengths.
    #[track_caller]
    pub fn allgatherv<D: Data + ?Sized>(&self, data: &D) -> Result<Ragged<D::Item>> {
        let mut all = Ragged::zeroed(self.allgather(&data.items())?)?;
        (self
            .prepare()
            .allgatherv(data, &mut all.items, &all.partition))
        .run()?;
        Ok(all)
    }

    /// This rank's equal share of the root's `items`. Elsewhere `items` is ignored.
    #[track_caller]
    pub fn scatter<T: Datatype>(&self, items: &[T], root: impl Into<Root>) -> Result<Vec<T>> {
        let root = root.into();
        let mut shares = [items.len(), self.peers()];
        self.broadcast(&mut shares, root)?;
        let share = match root {
            Root::Rank(_) => zeroed_vec(equal_share(shares[0], shares[1])?)?,
            Root::Here => equal_share(shares[0], shares[1]).map(|_| Vec::new())?,
            Root::Sibling => Vec::new(),
        };
        Ok(self.prepare().scatter(items, share, root).run()?.1)
    }

    /// Rank `i` gets the next `counts[i]` of the root's `items`. Elsewhere both are ignored.
    #[track_caller]
    pub fn scatterv<T: Datatype>(
        &self,
        items: &[T],
        counts: &[usize],
        root: impl Into<Root>,
    ) -> Result<Vec<T>> {
        let root = root.into();
        let parts = match self.is_root(root) {
            true => consecutive_parts(items.len(), counts, self.peers())?,
            false => Partition::from_counts([]),
        };
        let mut count = 0;
        self.prepare().scatter(counts, &mut count, root).run()?;
        let share = zeroed_vec(count)?;
        Ok(self.prepare().scatterv(items, &parts, share, root).run()?.1)
    }

    /// Sends each rank its equal block of `items`, and returns the blocks received.
    #[track_caller]
    pub fn alltoall<T: Datatype>(&self, items: &[T]) -> Result<Vec<T>> {
        let received = zeroed_vec(items.len())?;
        Ok(self.prepare().alltoall(items, received).run()?.1)
    }

    /// Sends rank `i` the next `counts[i]` of `items`, and returns what was received.
    #[track_caller]
    pub fn alltoallv<T: Datatype>(&self, items: &[T], counts: &[usize]) -> Result<Ragged<T>> {
        let parts = consecutive_parts(items.len(), counts, self.peers())?;
        let mut all = Ragged::zeroed(self.alltoall(counts)?)?;
        (self
            .prepare()
            .alltoallv(items, &parts, &mut all.items, &all.partition))
        .run()?;
        Ok(all)
    }

    /// The `data` of each neighbour in the topology, all of one length, end to end. Past the edge
    /// of a grid there are zeroes.
    #[track_caller]
    pub fn neighbor_allgather<D: Data + ?Sized>(&self, data: &D) -> Result<Vec<D::Item>> {
        let all = room(self.core().neighbors()?.0.len(), data.items())?;
        Ok(self.prepare().neighbor_allgather(data, all).run()?.1)
    }

    /// The `data` of each neighbour, of any lengths.
    #[track_caller]
    pub fn neighbor_allgatherv<D: Data + ?Sized>(&self, data: &D) -> Result<Ragged<D::Item>> {
        let mut all = Ragged::zeroed(self.neighbor_allgather(&data.items())?)?;
        (self
            .prepare()
            .neighbor_allgatherv(data, &mut all.items, &all.partition))
        .run()?;
        Ok(all)
    }

    /// Sends each neighbour its equal block of `items`, and returns the blocks received, which must
    /// be as long. A rank with no outgoing edge cannot tell that length, and needs
    /// [`neighbor_alltoallv`](Self::neighbor_alltoallv).
    #[track_caller]
    pub fn neighbor_alltoall<T: Datatype>(&self, items: &[T]) -> Result<Vec<T>> {
        let (sources, destinations) = self.core().neighbors()?;
        let received = room(sources.len(), equal_share(items.len(), destinations.len())?)?;
        Ok(self.prepare().neighbor_alltoall(items, received).run()?.1)
    }

    /// Sends neighbour `i` the next `counts[i]` of `items`, and returns what was received.
    #[track_caller]
    pub fn neighbor_alltoallv<T: Datatype>(
        &self,
        items: &[T],
        counts: &[usize],
    ) -> Result<Ragged<T>> {
        let (sources, destinations) = self.core().neighbors()?;
        let parts = consecutive_parts(items.len(), counts, destinations.len())?;
        let incoming = vec![0; sources.len()];
        let (_, incoming) = self.prepare().neighbor_alltoall(counts, incoming).run()?;
        let mut all = Ragged::zeroed(incoming)?;
        (self
            .prepare()
            .neighbor_alltoallv(items, &parts, &mut all.items, &all.partition))
        .run()?;
        Ok(all)
    }
}

fn room<T: Datatype>(blocks: usize, len: usize) -> Result<Vec<T>> {
    zeroed_vec(blocks.saturating_mul(len))
}

fn equal_share(len: usize, ranks: usize) -> Result<usize> {
    if !len.is_multiple_of(ranks) {
        let message = format!(
            "{len} items do not divide equally among {ranks} ranks; use the form that takes counts"
        );
        return Err(Error::new(ErrorClass::Count, message));
    }
    Ok(len / ranks.max(1))
}

/// Refuses counts that leave items over, which would silently stay behind.
fn consecutive_parts(len: usize, counts: &[usize], ranks: usize) -> Result<Partition> {
    let parts = Partition::from_counts(counts.iter().copied());
    let (given, total) = (counts.len(), parts.end());
    let message = if given != ranks {
        format!("there are {given} counts for {ranks} ranks")
    } else if total != len {
        format!("the counts add up to {total}, but there are {len} items")
    } else {
        return Ok(parts);
    };
    Err(Error::new(ErrorClass::Count, message))
}
