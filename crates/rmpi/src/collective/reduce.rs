//! The short forms of the reductions.

use super::Rows;
use crate::op::{BitAnd, BitOr, Reduction, Sum};
use crate::{Communicator, DataMut, Dense, ExactSum, Result, Root};

/// # Reductions
///
/// These combine the ranks' data item by item, with an operation of [`op`](crate::op) or a closure.
/// A value gives a value, a slice a `Vec`, and an `ndarray` array or view an array of its shape.
impl Communicator {
    /// The combination of every rank's `data`.
    ///
    /// ```
    /// use rmpi::op::{Max, Sum};
    ///
    /// # let world = rmpi::init()?;
    /// let ranks: u32 = world.allreduce(&1, Sum)?;
    /// let peaks: Vec<f64> = world.allreduce(&vec![0.5, 2.0], Max)?;
    /// # assert_eq!((ranks, peaks), (1, vec![0.5, 2.0]));
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn allreduce<D: Dense + ?Sized>(
        &self,
        data: &D,
        op: impl Reduction<D::Item>,
    ) -> Result<D::Owned> {
        let mut result = data.zeroed_like()?;
        self.prepare().allreduce(data, &mut result, op).run()?;
        Ok(result)
    }

    /// Replaces `data` with the combination of every rank's.
    #[inline]
    #[track_caller]
    pub fn allreduce_in_place<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        op: impl Reduction<D::Item>,
    ) -> Result<()> {
        self.prepare().allreduce_in_place(data, op).run().map(drop)
    }

    /// The root gets the combination of every rank's `data`. The others get `None`.
    #[track_caller]
    pub fn reduce<D: Dense + ?Sized>(
        &self,
        data: &D,
        op: impl Reduction<D::Item>,
        root: impl Into<Root>,
    ) -> Result<Option<D::Owned>> {
        let root = root.into();
        if !self.is_root(root) {
            self.prepare().reduce(data, Vec::new(), op, root).run()?;
            return Ok(None);
        }
        let mut result = data.zeroed_like()?;
        self.prepare().reduce(data, &mut result, op, root).run()?;
        Ok(Some(result))
    }

    /// The combination of the `data` of the ranks up to and including this one.
    #[track_caller]
    pub fn scan<D: Dense + ?Sized>(
        &self,
        data: &D,
        op: impl Reduction<D::Item>,
    ) -> Result<D::Owned> {
        let mut result = data.zeroed_like()?;
        self.prepare().scan(data, &mut result, op).run()?;
        Ok(result)
    }

    /// The combination of the `data` of the ranks before this one. Rank 0 gets `None`.
    #[track_caller]
    pub fn exscan<D: Dense + ?Sized>(
        &self,
        data: &D,
        op: impl Reduction<D::Item>,
    ) -> Result<Option<D::Owned>> {
        let mut result = data.zeroed_like()?;
        self.prepare().exscan(data, &mut result, op).run()?;
        Ok((self.rank() > 0).then_some(result))
    }

    /// This rank's equal block of the rows of the combination of every rank's `data`.
    #[track_caller]
    pub fn reduce_scatter_block<D: Dense + ?Sized>(
        &self,
        data: &D,
        op: impl Reduction<D::Item>,
    ) -> Result<D::Rows> {
        let own = Rows::of(data);
        let rows = own.equal_share(self.size())?;
        let block = own.room(rows)?;
        let (_, block) = self.prepare().reduce_scatter_block(data, block, op).run()?;
        D::from_rows(block, rows, &own.shape)
    }

    /// Rank `i` gets the next `counts[i]` rows of the combination of every rank's `data`.
    #[track_caller]
    pub fn reduce_scatter<D: Dense + ?Sized>(
        &self,
        data: &D,
        counts: &[usize],
        op: impl Reduction<D::Item>,
    ) -> Result<D::Rows> {
        let own = Rows::of(data);
        let parts = own.divide(counts, self.size())?;
        let items = Vec::from_iter(parts.ranges().iter().map(ExactSizeIterator::len));
        let rows = counts[self.rank()];
        let share = own.room(rows)?;
        let (_, share) = (self.prepare().reduce_scatter(data, share, &items, op)).run()?;
        D::from_rows(share, rows, &own.shape)
    }

    /// The sum of all the ranks' terms, rounded once. Its bits do not depend on the order of the
    /// terms, on which rank has which, or on the number of ranks.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// assert_eq!(world.exact_sum([1e100, 1.0, -1e100])?, world.size() as f64);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// For many sums at once, or in another collective, reduce [`ExactSum`]s with [`Sum`].
    #[track_caller]
    pub fn exact_sum(&self, terms: impl IntoIterator<Item = f64>) -> Result<f64> {
        Ok(self.allreduce(&ExactSum::from_iter(terms), Sum)?.value())
    }

    /// Whether `condition` holds on every rank.
    #[track_caller]
    pub fn all(&self, condition: bool) -> Result<bool> {
        Ok(self.allreduce(&u8::from(condition), BitAnd)? != 0)
    }

    /// Whether `condition` holds on some rank.
    #[track_caller]
    pub fn any(&self, condition: bool) -> Result<bool> {
        Ok(self.allreduce(&u8::from(condition), BitOr)? != 0)
    }
}
