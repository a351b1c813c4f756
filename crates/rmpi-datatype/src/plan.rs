//! Packing plans: a layout reduced to runs of bytes and loops over them.
//!
//! Compiling forgets element types, joins runs that touch and fuses nested loops, so a plan is
//! never larger than the arguments that built its type. A walk keeps no state between calls: it
//! finds its first byte by division in loops and by bisection in lists.
//!
//! Displacements wrap: a partial sum may leave `isize` even though every byte's own does not.

use std::sync::{Arc, LazyLock};

use crate::{Builtin, Datatype, Layout};

/// Bounds for what a walk shows as [records](Visitor::records).
const FEWEST_RECORDS: usize = 8;
const LONGEST_RECORD: usize = 256;

/// Receives the runs of a walk, in the order of the packed stream.
pub(crate) trait Visitor {
    fn run(&mut self, at: isize, len: usize);

    /// `count` runs of `len` bytes, `stride` apart.
    fn strided(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        for index in 0..count {
            self.run(step(at, index, stride), len);
        }
    }

    /// `count` records of `size` packed bytes, `stride` apart. Each has the same `fields`: runs, as a
    /// displacement and a length.
    fn records(
        &mut self,
        at: isize,
        fields: impl Iterator<Item = (isize, usize)> + Clone,
        _size: usize,
        count: usize,
        stride: isize,
    ) {
        for index in 0..count {
            for (field, len) in fields.clone() {
                self.run(step(at, index, stride).wrapping_add(field), len);
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Plan {
    at: isize,
    size: usize,
    steps: Steps,
}

#[derive(Clone)]
enum Steps {
    Run,
    /// As many copies of `body` as make up the size.
    Loop {
        stride: isize,
        body: Arc<Plan>,
    },
    List(Arc<[Entry]>),
}

struct Entry {
    /// Where this part begins in the list's packed stream.
    offset: usize,
    plan: Plan,
}

#[inline]
pub(crate) fn step(at: isize, index: usize, stride: isize) -> isize {
    at.wrapping_add((index as isize).wrapping_mul(stride))
}

impl Plan {
    pub const EMPTY: Plan = Plan::run(0, 0);

    const fn run(at: isize, size: usize) -> Plan {
        Plan {
            at,
            size,
            steps: Steps::Run,
        }
    }

    pub fn of_builtin(builtin: Builtin) -> &'static Plan {
        static PLANS: LazyLock<Vec<Plan>> = LazyLock::new(|| {
            let plan = |builtin: &Builtin| match builtin.pair() {
                None => Plan::run(0, builtin.size()),
                Some((value, index)) => {
                    let index_at = builtin.shape().true_upper - index.size() as isize;
                    Plan::list([
                        Plan::run(0, value.size()),
                        Plan::run(index_at, index.size()),
                    ])
                }
            };
            Builtin::ALL.iter().map(plan).collect()
        });
        &PLANS[builtin as usize]
    }

    /// The layout's size must be known not to overflow.
    pub fn compile(layout: &Layout) -> Plan {
        let block = |item: &Datatype, at: isize, count| {
            (item.plan().clone().repeated(count, item.extent())).moved(at)
        };
        match layout {
            Layout::Vector {
                count,
                block_len,
                stride,
                item,
            } => block(item, 0, *block_len).repeated(*count, *stride),
            Layout::Indexed { blocks, item } => {
                // Neighbours of one length share their loop.
                let alike = blocks.chunk_by(|a, b| a.count == b.count);
                Plan::list(alike.flat_map(|blocks| {
                    let plan = block(item, 0, blocks[0].count);
                    blocks
                        .iter()
                        .map(move |b| plan.clone().moved(b.displacement))
                }))
            }
            Layout::Struct(fields) => Plan::list(
                fields
                    .iter()
                    .map(|f| block(&f.datatype, f.displacement, f.count)),
            ),
            Layout::Resized { item, .. } => item.plan().clone(),
        }
    }

    pub fn is_one_run(&self) -> bool {
        matches!(self.steps, Steps::Run)
    }

    fn moved(mut self, by: isize) -> Plan {
        self.at = self.at.wrapping_add(by);
        self
    }

    fn repeated(self, count: usize, stride: isize) -> Plan {
        let size = self.size * count;
        match &self.steps {
            _ if size == 0 => Plan::EMPTY,
            _ if count == 1 => self,
            Steps::Run if stride == self.size as isize => Plan { size, ..self },
            Steps::Loop {
                stride: inner,
                body,
            } if step(0, self.size / body.size, *inner) == stride => Plan { size, ..self },
            _ => Plan {
                at: 0,
                size,
                steps: Steps::Loop {
                    stride,
                    body: Arc::new(self),
                },
            },
        }
    }

    fn list(parts: impl IntoIterator<Item = Plan>) -> Plan {
        let mut entries = Vec::<Entry>::new();
        let mut size = 0;
        for plan in parts.into_iter().filter(|plan| plan.size > 0) {
            let offset = size;
            size += plan.size;
            match entries.last_mut() {
                Some(last) if last.plan.runs_into(&plan) => last.plan.size += plan.size,
                _ => entries.push(Entry { offset, plan }),
            }
        }
        match &entries[..] {
            [] => Plan::EMPTY,
            [only] => only.plan.clone(),
            [first, second, ..] => {
                let stride = second.plan.at.wrapping_sub(first.plan.at);
                let in_step = |(index, Entry { plan, .. }): (usize, &Entry)| {
                    plan.is_one_run()
                        && plan.size == first.plan.size
                        && plan.at == step(first.plan.at, index, stride)
                };
                if entries.iter().enumerate().all(in_step) {
                    first.plan.clone().repeated(entries.len(), stride)
                } else {
                    Plan {
                        at: 0,
                        size,
                        steps: Steps::List(entries.into()),
                    }
                }
            }
        }
    }

    fn runs_into(&self, next: &Plan) -> bool {
        self.is_one_run()
            && next.is_one_run()
            && self.at.wrapping_add_unsigned(self.size) == next.at
    }

    /// Visits `len` bytes from `offset` of endless copies of this plan, `stride` apart.
    pub fn walk_copies(
        &self,
        origin: isize,
        stride: isize,
        offset: usize,
        mut len: usize,
        visitor: &mut impl Visitor,
    ) {
        if len == 0 {
            return;
        }
        let mut origin = step(origin, offset / self.size, stride);
        let skip = offset % self.size;
        if skip > 0 {
            let head = len.min(self.size - skip);
            self.walk_part(origin, skip, head, visitor);
            origin = origin.wrapping_add(stride);
            len -= head;
        }
        let (whole, tail) = (len / self.size, len % self.size);
        self.walk_whole(origin, whole, stride, visitor);
        if tail > 0 {
            self.walk_part(step(origin, whole, stride), 0, tail, visitor);
        }
    }

    fn walk_whole(&self, origin: isize, count: usize, stride: isize, visitor: &mut impl Visitor) {
        let at = origin.wrapping_add(self.at);
        match &self.steps {
            Steps::Run => visitor.strided(at, self.size, count, stride),
            Steps::Loop {
                stride: inner,
                body,
            } => {
                let turns = self.size / body.size;
                for index in 0..count {
                    body.walk_whole(step(at, index, stride), turns, *inner, visitor);
                }
            }
            Steps::List(entries)
                if count >= FEWEST_RECORDS
                    && self.size.max(stride.unsigned_abs()) <= LONGEST_RECORD
                    && entries.iter().all(|it| it.plan.is_one_run()) =>
            {
                let fields = entries.iter().map(|it| (it.plan.at, it.plan.size));
                visitor.records(at, fields, self.size, count, stride);
            }
            Steps::List(entries) => {
                for index in 0..count {
                    walk_entries(entries, step(at, index, stride), visitor);
                }
            }
        }
    }

    /// Visits bytes `offset..offset + len` of one copy; `len` is not zero.
    fn walk_part(&self, origin: isize, offset: usize, len: usize, visitor: &mut impl Visitor) {
        let at = origin.wrapping_add(self.at);
        match &self.steps {
            Steps::Run => visitor.run(at.wrapping_add_unsigned(offset), len),
            Steps::Loop { stride, body } => body.walk_copies(at, *stride, offset, len, visitor),
            Steps::List(entries) => {
                let end = offset + len;
                let (first, last) = (entry_at(entries, offset), entry_at(entries, end - 1));
                let (head, tail) = (&entries[first], &entries[last]);
                let skip = offset - head.offset;
                head.plan
                    .walk_part(at, skip, len.min(head.plan.size - skip), visitor);
                if last > first {
                    walk_entries(&entries[first + 1..last], at, visitor);
                    tail.plan.walk_part(at, 0, end - tail.offset, visitor);
                }
            }
        }
    }

    /// Where byte `offset` of endless copies lies, and how many bytes of its run remain from there.
    pub fn locate(&self, stride: isize, offset: usize) -> (isize, usize) {
        let (mut plan, mut at, mut offset) = (
            self,
            step(0, offset / self.size, stride),
            offset % self.size,
        );
        loop {
            at = at.wrapping_add(plan.at);
            match &plan.steps {
                Steps::Run => return (at.wrapping_add_unsigned(offset), plan.size - offset),
                Steps::Loop { stride, body } => {
                    at = step(at, offset / body.size, *stride);
                    (plan, offset) = (body, offset % body.size);
                }
                Steps::List(entries) => {
                    let entry = &entries[entry_at(entries, offset)];
                    (plan, offset) = (&entry.plan, offset - entry.offset);
                }
            }
        }
    }
}

fn entry_at(entries: &[Entry], offset: usize) -> usize {
    entries.partition_point(|entry| entry.offset <= offset) - 1
}

#[inline]
fn walk_entries(entries: &[Entry], origin: isize, visitor: &mut impl Visitor) {
    for Entry { plan, .. } in entries {
        match plan.steps {
            Steps::Run => visitor.run(origin.wrapping_add(plan.at), plan.size),
            _ => plan.walk_whole(origin, 1, 0, visitor),
        }
    }
}
