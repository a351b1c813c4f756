//! The list of cases, and how ranks are paired for them.

mod cancel;
mod floods;
mod group;
mod order;
mod payloads;
mod probes;

use rmpi_core::{Comm, Rank};

use crate::{Scale, Trial};

pub struct Case {
    pub name: &'static str,
    run: fn(&Trial),
    in_pairs: bool,
}

macro_rules! cases {
    ($in_pairs:literal: $($module:ident::$name:ident),+ $(,)?) => {
        &[$(Case { name: stringify!($name), run: $module::$name, in_pairs: $in_pairs }),+]
    };
}

const FOR_PAIRS: &[Case] = cases![true:
    payloads::every_size_arrives_when_expected,
    payloads::every_size_arrives_when_unexpected,
    payloads::send_receive_crosses,
    payloads::truncation_is_an_error,
    payloads::derived_types_meet_dense_ones,
    order::messages_do_not_overtake,
    order::tags_select,
    order::receives_match_as_posted,
    order::contexts_keep_apart,
    order::synchronous_sends_await_their_receive,
    order::any_wait_makes_progress,
    probes::probes_see_the_next_match,
    probes::claimed_messages_are_private,
    cancel::receives_cancel,
    cancel::sends_cancel_or_arrive,
    cancel::a_flood_is_thinned_out,
    floods::both_ways_at_once,
    floods::last_is_received_first,
    floods::threads_share_the_engine,
];

const FOR_ALL: &[Case] = cases![false:
    group::self_and_null_ranks,
    group::bad_addresses_are_refused,
    group::any_source_keeps_each_order,
    group::everyone_talks_to_everyone,
    group::collectives_agree,
];

pub fn standard() -> impl Iterator<Item = &'static Case> {
    FOR_PAIRS.iter().chain(FOR_ALL)
}

impl Case {
    /// Every rank calls it. A case for pairs runs between neighbours and then between the job's
    /// halves, which under the usual placement is inside a host and between hosts.
    pub fn run(&self, world: &Comm, scale: Scale) {
        let (me, size) = (world.rank().index(), world.size());
        let half = size / 2;
        let across = if me < half {
            me + half
        } else if me < 2 * half {
            me - half
        } else {
            size
        };
        let partners = match (self.in_pairs, size) {
            (false, _) => vec![me],
            (true, ..4) => vec![me ^ 1],
            (true, _) => vec![me ^ 1, across],
        };
        for partner in partners {
            let trial = Trial::new(world, Rank::at(partner), scale);
            if partner < size {
                (self.run)(&trial);
            }
            trial.barrier();
            let stray = trial.channel.iprobe(Rank::ANY, rmpi_core::Tag::ANY);
            assert_eq!(stray.unwrap(), None, "{} left a message", self.name);
        }
    }
}
