//! Counting in rows, by which the short forms divide and join data. See [`Dense`].

use crate::data::zeroed_vec;
use crate::{Communicator, Datatype, Dense, Error, ErrorClass, Partition, Ragged, Result, Root};

/// A number of rows of one shape.
pub(super) struct Rows {
    pub count: usize,
    /// The lengths of a row's axes: none, if it is one item.
    pub shape: Vec<usize>,
}

/// What a rank tells another before it sends rows: their number, their items, and a digest of their shape.
pub(super) type Announcement = [usize; 3];

impl Rows {
    pub fn of(data: &(impl Dense + ?Sized)) -> Rows {
        let (count, shape) = data.rows();
        let shape = shape.to_vec();
        Rows { count, shape }
    }

    /// The items in so many rows.
    pub fn items(&self, rows: usize) -> usize {
        (self.shape.iter().copied()).fold(rows, usize::saturating_mul)
    }

    /// Zeroes for so many rows.
    pub fn room<T: Datatype>(&self, rows: usize) -> Result<Vec<T>> {
        zeroed_vec(self.items(rows))
    }

    /// Takes the shape of the root's rows, which have so many axes. Collective.
    #[track_caller]
    pub fn adopt_shape(&mut self, comm: &Communicator, axes: usize, root: Root) -> Result<()> {
        if axes != self.shape.len() {
            self.shape = zeroed_vec(axes)?;
        }
        match axes {
            0 => Ok(()),
            _ => comm.broadcast(&mut self.shape, root),
        }
    }

    pub fn announce(&self, rows: usize) -> Announcement {
        let mix =
            |digest: usize, &len: &usize| (digest ^ !len).wrapping_mul(0x9e37_79b9).rotate_left(29);
        [rows, self.items(rows), self.shape.iter().fold(0, mix)]
    }

    pub fn equal_share(&self, ranks: usize) -> Result<usize> {
        let (count, unit) = (self.count, self.unit());
        if !count.is_multiple_of(ranks) {
            let message = format!(
                "{count} {unit} do not divide equally among {ranks} ranks; use the form that takes counts"
            );
            return Err(Error::new(ErrorClass::Count, message));
        }
        Ok(count / ranks.max(1))
    }

    /// The items of each rank's `counts` of rows. Refuses counts that leave rows over, which would
    /// silently stay behind.
    pub fn divide(&self, counts: &[usize], ranks: usize) -> Result<Partition> {
        let (given, count, unit) = (counts.len(), self.count, self.unit());
        let total = counts.iter().copied().fold(0, usize::saturating_add);
        let message = if given != ranks {
            format!("there are {given} counts for {ranks} ranks")
        } else if total != count {
            format!("the counts add up to {total}, but there are {count} {unit}")
        } else {
            let items = counts.iter().map(|&rows| self.items(rows));
            return Ok(Partition::from_counts(items));
        };
        Err(Error::new(ErrorClass::Count, message))
    }

    fn unit(&self) -> &'static str {
        if self.shape.is_empty() {
            "items"
        } else {
            "rows"
        }
    }
}

/// Room for the rows that others have announced.
pub(super) struct Incoming<T> {
    announced: Vec<Announcement>,
    pub items: Vec<T>,
    pub parts: Partition,
}

impl<T: Datatype> Incoming<T> {
    pub fn new(announced: Vec<Announcement>) -> Result<Incoming<T>> {
        let parts = Partition::from_counts(announced.iter().map(|&[_, items, _]| items));
        let items = zeroed_vec(parts.end())?;
        Ok(Incoming {
            announced,
            items,
            parts,
        })
    }

    /// Shapes are compared only now, so that a rank which finds a wrong one leaves no other waiting.
    pub fn join<D: Dense<Item = T> + ?Sized>(self, own: &Rows) -> Result<Ragged<T, D::Rows>> {
        let differs = |theirs: &Announcement| theirs[0] > 0 && *theirs != own.announce(theirs[0]);
        if let Some(part) = self.announced.iter().position(differs) {
            let message = format!(
                "the rows of part {part} do not have this rank's shape, {:?}; \
                 arrays may differ only along their first axis",
                own.shape
            );
            return Err(Error::new(ErrorClass::Dims, message));
        }
        let rows = match own.shape.is_empty() {
            true => self.parts,
            false => Partition::from_counts(self.announced.iter().map(|&[rows, ..]| rows)),
        };
        let all = D::from_rows(self.items, rows.end(), &own.shape)?;
        Ok(Ragged::new(all, rows))
    }
}
