//! The IMB-IO benchmarks. The size is that of all ranks' blocks together.
//!
//! `S_` runs on one rank, `P_` on many independently and `C_` on many collectively. `indv`, `expl`
//! and `shared` use individual pointers, explicit offsets and the shared pointer; `priv` gives each
//! rank a file of its own. A write is timed until it has been synced.

use std::ops::Range;

use rmpi::file::{File, FileView, Position};
use rmpi::{Communicator, Error, ErrorClass, Result};

use crate::benchmark::{
    Benchmark, Kernel, Method, Mode, Ranks, Sample, Setup, Sizes, Suite, Timing,
};
use crate::columns::{Columns, SPREAD, SPREAD_AND_BANDWIDTH, TRANSFER};
use crate::payload::{self, Area, Pattern};

macro_rules! access {
    ($name:literal, $who:ident, $flow:ident, $place:ident) => {
        Benchmark::new($name, Who::$who.ranks(), Who::$who.columns(), |setup| {
            kernel(setup, Who::$who, Flow::$flow, Place::$place)
        })
        .modes(Flow::$flow.modes())
    };
}

pub const SUITE: Suite = Suite {
    name: "io",
    method: Method {
        most_repetitions: 50,
        most_non_aggregate_repetitions: 10,
        volume_mebibytes: 16,
        largest_log: 24,
        least_warm_up: 1,
        fewest_ranks: 1,
        ..Method::CLASSIC
    },
    benchmarks: &[
        access!("S_Write_indv", Single, Write, Individual),
        access!("S_Read_indv", Single, Read, Individual),
        access!("S_Write_expl", Single, Write, Explicit),
        access!("S_Read_expl", Single, Read, Explicit),
        access!("P_Write_indv", Parallel, Write, Individual),
        access!("P_Read_indv", Parallel, Read, Individual),
        access!("P_Write_expl", Parallel, Write, Explicit),
        access!("P_Read_expl", Parallel, Read, Explicit),
        access!("P_Write_shared", Parallel, Write, Shared),
        access!("P_Read_shared", Parallel, Read, Shared),
        access!("P_Write_priv", Parallel, Write, Private),
        access!("P_Read_priv", Parallel, Read, Private),
        access!("C_Write_indv", Collective, Write, Individual),
        access!("C_Read_indv", Collective, Read, Individual),
        access!("C_Write_expl", Collective, Write, Explicit),
        access!("C_Read_expl", Collective, Read, Explicit),
        access!("C_Write_shared", Collective, Write, Shared),
        access!("C_Read_shared", Collective, Read, Shared),
        Benchmark::new("Open_Close", Ranks::Doubling, &SPREAD, open_close).sizes(Sizes::None),
    ],
};

#[derive(Clone, Copy, PartialEq)]
enum Who {
    Single,
    Parallel,
    Collective,
}

impl Who {
    const fn ranks(self) -> Ranks {
        if matches!(self, Who::Single) {
            Ranks::Exactly(1)
        } else {
            Ranks::Doubling
        }
    }

    const fn columns(self) -> &'static Columns {
        if matches!(self, Who::Single) {
            &TRANSFER
        } else {
            &SPREAD_AND_BANDWIDTH
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Read,
    Write,
}

impl Flow {
    const fn modes(self) -> &'static [Mode] {
        match self {
            Flow::Read => &[Mode::Plain],
            Flow::Write => &[Mode::Aggregate, Mode::NonAggregate],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Individual,
    Explicit,
    Shared,
    Private,
}

/// Groups that run at once, and ranks with private files, each add a number to the name.
fn scratch_path(setup: &Setup, private: bool) -> String {
    let group = setup
        .options
        .multi
        .map(|_| format!(".g{}", setup.group_number));
    let rank = private.then(|| format!(".{}", setup.group.rank()));
    format!(
        "{}{}{}",
        setup.options.file,
        group.unwrap_or_default(),
        rank.unwrap_or_default()
    )
}

/// Never opens a file that exists, so that none of the user's is overwritten.
fn scratch_file(owners: &Communicator, path: &str) -> Result<File> {
    let options = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .delete_on_close(true);
    options
        .open(owners, path)
        .map_err(|error| match error.class() {
            ErrorClass::FileExists => Error::new(
                error.class(),
                format!("{path} exists: remove it, or choose another name with -file"),
            ),
            _ => error,
        })
}

fn open_close(setup: &Setup) -> Result<Kernel> {
    let (group, path) = (setup.group.clone(), scratch_path(setup, false));
    Ok(Box::new(move |sample| {
        let scratch = scratch_file(&group, &path)?;
        let timing = Timing::of(sample.repetitions, || {
            let file = File::open(&group, &path)?;
            file.size()?;
            file.close()
        })?;
        scratch.close().map(|()| timing)
    }))
}

fn kernel(setup: &Setup, who: Who, flow: Flow, place: Place) -> Result<Kernel> {
    let (group, private) = (setup.group.clone(), place == Place::Private);
    let owners = if private {
        group.split(group.rank(), 0)?
    } else {
        None
    }
    .unwrap_or(group.clone());
    let path = scratch_path(setup, private);
    let (mode, check) = (setup.mode, setup.options.check);
    let mut area = Area::new(setup.largest, None)?;
    Ok(Box::new(move |Sample { bytes, repetitions }| {
        let (me, ranks) = (group.rank(), group.size());
        let own = bytes * me / ranks..bytes * (me + 1) / ranks;
        let (block, stride) = if private {
            (0..own.len(), own.len())
        } else {
            (own, bytes)
        };
        let records = Records {
            file: scratch_file(&owners, &path)?,
            block,
            stride,
            repetitions,
        };
        let buffer = area.take(records.block.len());
        // Through the shared pointer a rank gets whichever block comes next, so all must be alike.
        let contents = Contents {
            first: records.block.start,
            uniform: who == Who::Parallel && place == Place::Shared,
        };
        if flow == Flow::Read {
            records.each_block(|step, offset| {
                contents.fill(buffer, step);
                records.file.write(&*buffer, offset)
            })?;
            records.file.sync()?;
        }
        if place == Place::Individual {
            records.file.set_view(FileView::strided::<u8>(
                records.block.start,
                buffer.len(),
                stride,
            )?)?;
        }
        group.barrier()?;
        let mut step = 0;
        let timing = Timing::of(repetitions, || {
            let at = match place {
                Place::Explicit => records.offset(step).into(),
                Place::Shared => Position::Shared,
                Place::Individual | Place::Private => Position::Own,
            };
            if flow == Flow::Write && check {
                contents.fill(buffer, step);
            }
            records.transfer(who, flow, buffer, at)?;
            if flow == Flow::Read && check {
                contents.verify(buffer, step)?;
            }
            step += 1;
            let ends_a_batch =
                mode == Mode::NonAggregate || (mode == Mode::Aggregate && step == repetitions);
            if ends_a_batch {
                records.file.sync()
            } else {
                Ok(())
            }
        })?;
        if flow == Flow::Write && check {
            records.file.set_view(FileView::of::<u8>()?)?;
            records.each_block(|step, offset| {
                records.transfer(Who::Parallel, Flow::Read, buffer, offset.into())?;
                contents.verify(buffer, step)
            })?;
        }
        records.file.close().map(|()| timing)
    }))
}

/// A file of one record a repetition, in each of which this rank has one block.
struct Records {
    file: File,
    block: Range<usize>,
    stride: usize,
    repetitions: usize,
}

impl Records {
    fn offset(&self, step: usize) -> usize {
        step * self.stride + self.block.start
    }

    fn each_block(&self, mut visit: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
        (0..self.repetitions).try_for_each(|step| visit(step, self.offset(step)))
    }

    fn transfer(&self, who: Who, flow: Flow, buffer: &mut [u8], at: Position) -> Result<()> {
        let found = match (flow, who) {
            (Flow::Write, Who::Collective) => return self.file.write_all(&*buffer, at),
            (Flow::Write, _) => return self.file.write(&*buffer, at),
            (Flow::Read, Who::Collective) => self.file.read_all(buffer, at)?,
            (Flow::Read, _) => self.file.read(buffer, at)?,
        };
        match buffer.len() {
            wanted if found < wanted => Err(Error::new(
                ErrorClass::Io,
                format!("the file ended after {found} of {wanted} bytes"),
            )),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy)]
struct Contents {
    /// The block's place in its record.
    first: usize,
    uniform: bool,
}

impl Contents {
    fn at(self, step: usize, index: usize) -> u8 {
        if self.uniform {
            u8::MAX
        } else {
            Pattern::new(0, step).at(self.first + index)
        }
    }

    fn fill(self, block: &mut [u8], step: usize) {
        block
            .iter_mut()
            .enumerate()
            .for_each(|(index, byte)| *byte = self.at(step, index));
    }

    fn verify(self, block: &[u8], step: usize) -> Result<()> {
        payload::verify(block, |index| self.at(step, index))
    }
}
