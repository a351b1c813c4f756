//! The IMB-NBC benchmarks: non-blocking collectives, beside computation and (`_pure`) alone.

use super::collective::{self, Form, Kind};
use crate::benchmark::{Method, Suite};

macro_rules! suite {
    ($($name:literal => $kind:ident,)*) => {
        Suite {
            name: "nbc",
            method: Method::CLASSIC,
            benchmarks: &[$(
                collective::benchmark!($name, Kind::$kind, Form::Overlapped),
                collective::benchmark!(concat!($name, "_pure"), Kind::$kind, Form::NonBlocking).on_request(),
            )*],
        }
    };
}

pub const SUITE: Suite = suite! {
    "Ibcast" => Broadcast,
    "Iallgather" => Allgather,
    "Iallgatherv" => Allgatherv,
    "Igather" => Gather,
    "Igatherv" => Gatherv,
    "Iscatter" => Scatter,
    "Iscatterv" => Scatterv,
    "Ialltoall" => Alltoall,
    "Ialltoallv" => Alltoallv,
    "Ireduce" => Reduce,
    "Ireduce_scatter" => ReduceScatter,
    "Iallreduce" => Allreduce,
    "Ibarrier" => Barrier,
};
