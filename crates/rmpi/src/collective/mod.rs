//! The short forms of the collectives that move data: blocking, with results by value.

mod ragged;
mod reduce;
mod rows;

pub use ragged::Ragged;
use rows::{Announcement, Incoming, Rows};

use crate::data::zeroed_vec;
use crate::operation::Gather;
use crate::{Communicator, DataMut, Datatype, Dense, Partition, Result, Root};

/// # Collectives
///
/// These block, allocate their results, and infer counts, at the cost of a small extra collective
/// where a count is known only to another rank. [`prepare`](Self::prepare) has every collective on
/// the caller's own buffers, in place, non-blocking and persistent.
///
/// They divide and join data by rows, which are the items of a slice and lie along the first axis of
/// an `ndarray` array. [`Dense`] lists what each kind of data gives.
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

    /// The root gets what [`allgather`](Self::allgather) gives. The others get `None`.
    #[track_caller]
    pub fn gather<D: Dense + ?Sized>(
        &self,
        data: &D,
        root: impl Into<Root>,
    ) -> Result<Option<D::Gathered>> {
        let root = root.into();
        let copies = if self.is_root(root) { self.peers() } else { 0 };
        let all = self.collect(data, copies, Gather::Root(root))?;
        Ok(self.is_root(root).then_some(all))
    }

    /// The root gets every rank's `data`, of any numbers of rows. The others get `None`.
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn gatherv<D: Dense + ?Sized>(
        &self,
        data: &D,
        root: impl Into<Root>,
    ) -> Result<Option<Ragged<D::Item, D::Rows>>> {
        let (root, own) = (root.into(), Rows::of(data));
        let announced = self.gather(&own.announce(own.count), root)?;
        let mut all = Incoming::new(announced.unwrap_or_default())?;
        (self
            .prepare()
            .gatherv(data, &mut all.items, &all.parts, root))
        .run()?;
        self.is_root(root).then(|| all.join::<D>(&own)).transpose()
    }

    /// Every rank's `data`, all of one shape. Values, `[T; N]` among them, give a `Vec` with one for
    /// each rank. The rows of slices and of `ndarray`'s arrays are joined end to end.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// assert_eq!(world.allgather(&world.rank())?, Vec::from_iter(0..world.size()));
    /// let corner = [0.5, 1.0, 2.0];
    /// assert_eq!(world.allgather(&corner)?[world.rank()], corner);
    /// assert_eq!(world.allgather(&corner[..])?.len(), 3 * world.size());
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[track_caller]
    pub fn allgather<D: Dense + ?Sized>(&self, data: &D) -> Result<D::Gathered> {
        self.collect(data, self.peers(), Gather::All)
    }

    /// Every rank's `data`, of any numbers of rows.
    #[track_caller]
    pub fn allgatherv<D: Dense + ?Sized>(&self, data: &D) -> Result<Ragged<D::Item, D::Rows>> {
        let own = Rows::of(data);
        let mut all = Incoming::new(self.allgather(&own.announce(own.count))?)?;
        (self.prepare().allgatherv(data, &mut all.items, &all.parts)).run()?;
        all.join::<D>(&own)
    }

    /// This rank's equal share of the rows of the root's `data`. Elsewhere `data` is ignored.
    #[track_caller]
    pub fn scatter<D: Dense + ?Sized>(&self, data: &D, root: impl Into<Root>) -> Result<D::Rows> {
        let (root, mut whole) = (root.into(), Rows::of(data));
        let mut outline = [whole.count, self.peers(), whole.shape.len()];
        self.broadcast(&mut outline, root)?;
        let [count, ranks, axes] = outline;
        whole.count = count;
        whole.adopt_shape(self, axes, root)?;
        let rows = match root {
            Root::Rank(_) => whole.equal_share(ranks)?,
            Root::Here => whole.equal_share(ranks).map(|_| 0)?,
            Root::Sibling => 0,
        };
        let (_, share) = self
            .prepare()
            .scatter(data, whole.room(rows)?, root)
            .run()?;
        D::from_rows(share, rows, &whole.shape)
    }

    /// Rank `i` gets the next `counts[i]` rows of the root's `data`. Elsewhere both are ignored.
    #[track_caller]
    pub fn scatterv<D: Dense + ?Sized>(
        &self,
        data: &D,
        counts: &[usize],
        root: impl Into<Root>,
    ) -> Result<D::Rows> {
        let (root, mut whole) = (root.into(), Rows::of(data));
        let parts = match self.is_root(root) {
            true => whole.divide(counts, self.peers())?,
            false => Partition::from_counts([]),
        };
        let mut outline = [0, whole.shape.len()];
        let outlines = Vec::from_iter(counts.iter().flat_map(|&rows| [rows, outline[1]]));
        self.prepare().scatter(outlines, &mut outline, root).run()?;
        let [rows, axes] = outline;
        whole.adopt_shape(self, axes, root)?;
        let share = whole.room(rows)?;
        let (_, share) = self.prepare().scatterv(data, &parts, share, root).run()?;
        D::from_rows(share, rows, &whole.shape)
    }

    /// Sends each rank its equal block of the rows of `data`, and returns the blocks received.
    #[track_caller]
    pub fn alltoall<D: Dense + ?Sized>(&self, data: &D) -> Result<D::Rows> {
        let own = Rows::of(data);
        own.equal_share(self.peers())?;
        let (_, received) = self.prepare().alltoall(data, own.room(own.count)?).run()?;
        D::from_rows(received, own.count, &own.shape)
    }

    /// Sends rank `i` the next `counts[i]` rows of `data`, and returns what was received.
    #[track_caller]
    pub fn alltoallv<D: Dense + ?Sized>(
        &self,
        data: &D,
        counts: &[usize],
    ) -> Result<Ragged<D::Item, D::Rows>> {
        let own = Rows::of(data);
        let parts = own.divide(counts, self.peers())?;
        let mut all = Incoming::new(self.alltoall(&announce_each(&own, counts))?)?;
        (self
            .prepare()
            .alltoallv(data, &parts, &mut all.items, &all.parts))
        .run()?;
        all.join::<D>(&own)
    }

    /// As [`allgather`](Self::allgather), from each neighbour in the topology. Past the edge of a grid
    /// there are zeroes.
    #[track_caller]
    pub fn neighbor_allgather<D: Dense + ?Sized>(&self, data: &D) -> Result<D::Gathered> {
        self.collect(data, self.core().neighbors()?.0.len(), Gather::Neighbors)
    }

    /// The `data` of each neighbour, of any numbers of rows.
    #[track_caller]
    pub fn neighbor_allgatherv<D: Dense + ?Sized>(
        &self,
        data: &D,
    ) -> Result<Ragged<D::Item, D::Rows>> {
        let own = Rows::of(data);
        let mut all = Incoming::new(self.neighbor_allgather(&own.announce(own.count))?)?;
        (self
            .prepare()
            .neighbor_allgatherv(data, &mut all.items, &all.parts))
        .run()?;
        all.join::<D>(&own)
    }

    /// Sends each neighbour its equal block of the rows of `data`, and returns the blocks received,
    /// which must be as long. A rank with no outgoing edge cannot tell that length, and needs
    /// [`neighbor_alltoallv`](Self::neighbor_alltoallv).
    #[track_caller]
    pub fn neighbor_alltoall<D: Dense + ?Sized>(&self, data: &D) -> Result<D::Rows> {
        let ((sources, destinations), own) = (self.core().neighbors()?, Rows::of(data));
        let rows = (sources.len()).saturating_mul(own.equal_share(destinations.len())?);
        let (_, received) = (self.prepare().neighbor_alltoall(data, own.room(rows)?)).run()?;
        D::from_rows(received, rows, &own.shape)
    }

    /// Sends neighbour `i` the next `counts[i]` rows of `data`, and returns what was received.
    #[track_caller]
    pub fn neighbor_alltoallv<D: Dense + ?Sized>(
        &self,
        data: &D,
        counts: &[usize],
    ) -> Result<Ragged<D::Item, D::Rows>> {
        let ((sources, destinations), own) = (self.core().neighbors()?, Rows::of(data));
        let parts = own.divide(counts, destinations.len())?;
        let (outgoing, incoming) = (announce_each(&own, counts), vec![[0; 3]; sources.len()]);
        let (_, incoming) = self.prepare().neighbor_alltoall(outgoing, incoming).run()?;
        let mut all = Incoming::new(incoming)?;
        (self
            .prepare()
            .neighbor_alltoallv(data, &parts, &mut all.items, &all.parts))
        .run()?;
        all.join::<D>(&own)
    }

    #[inline]
    #[track_caller]
    fn collect<D: Dense + ?Sized>(
        &self,
        data: &D,
        copies: usize,
        by: Gather,
    ) -> Result<D::Gathered> {
        let mut all = data.zeroed_copies(copies)?;
        self.prepare().collect(data, &mut all, by).run()?;
        Ok(all)
    }
}

fn announce_each(own: &Rows, counts: &[usize]) -> Vec<Announcement> {
    counts.iter().map(|&rows| own.announce(rows)).collect()
}
