use rmpi_job::diagnosis::{CallSite, Communicator, Place};

use super::*;

fn exchange(role: Role, peer: u32, tag: i32) -> Exchange {
    Exchange {
        role,
        peer: Some(peer),
        tag: Some(tag),
        communicator: Communicator::World,
        bytes: 4,
    }
}

fn waiting(name: &str, pending: Exchange) -> Portrait {
    let call = CallSite {
        name: name.into(),
        place: Place::Source("a.c:9".into()),
    };
    Portrait {
        waits: vec![Wait {
            id: 1,
            naps: 1,
            call,
            awaited: None,
        }],
        pending: vec![pending],
        ..Portrait::default()
    }
}

fn drawn(ranks: u32, portray: impl Fn(u32) -> Portrait) -> String {
    draw(
        &(0..ranks).map(|rank| (rank, portray(rank))).collect(),
        ranks,
        false,
    )
}

#[test]
fn a_ring_takes_one_line() {
    let picture = drawn(64, |rank| {
        waiting("MPI_Recv", exchange(Role::Receive, (rank + 63) % 64, 7))
    });
    let line = "  ranks 0-63: in MPI_Recv at a.c:9, waiting for a message from the previous rank \
                with tag 7 on MPI_COMM_WORLD\n";
    assert_eq!(picture, line);
}

#[test]
fn a_collective_names_the_rank_that_is_missing() {
    let picture = drawn(8, |rank| match rank {
        3 => Portrait {
            has_finalized: true,
            ..Portrait::default()
        },
        _ => waiting("MPI_Barrier", exchange(Role::Collective, rank ^ 1, 0)),
    });
    let expected = "  ranks 0-2, 4-7: in MPI_Barrier at a.c:9 on MPI_COMM_WORLD, waiting for rank 3\n  \
                    rank 3: finalized\nnear misses:\n  \
                    rank 2: waiting for rank 3, which has already finalized\n";
    assert_eq!(picture, expected);
}

#[test]
fn a_message_with_another_tag_is_pointed_out() {
    let picture = drawn(2, |rank| Portrait {
        unreceived: vec![exchange(Role::Receive, 1 - rank, 8)],
        ..waiting("MPI_Recv", exchange(Role::Receive, 1 - rank, 7))
    });
    let line = "  rank 1: holds an unreceived message from rank 0 with tag 8 on MPI_COMM_WORLD; \
                only the tag differs from what it waits for\n";
    assert!(picture.ends_with(line), "{picture}");
}
