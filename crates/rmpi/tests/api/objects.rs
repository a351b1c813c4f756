use std::collections::BTreeMap;

use rmpi::{Communicator, ErrorClass, Result};
use serde::{Deserialize, Serialize};

use crate::assert_fails;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Note {
    Words(Vec<String>),
    Flags(BTreeMap<char, bool>),
    #[serde(skip)]
    Secret,
}

fn note(rank: usize) -> Note {
    match rank % 2 {
        0 => Note::Words(vec!["größe".into(); 20_000 * rank]),
        _ => Note::Flags([('é', true)].into()),
    }
}

#[rmpi_test::test(ranks = 3, hosts = 2)]
fn serde_values_travel(world: Communicator) -> Result<()> {
    let (me, notes) = (world.rank(), Vec::from_iter((0..3).map(note)));
    let sent = world.isend_object(&notes[me], (me + 1) % 3)?;
    assert_eq!(world.recv_object::<Note>(rmpi::Any)?.0, notes[(me + 2) % 3]);
    sent.wait()?;

    let mut shared = note(me);
    world.broadcast_object(&mut shared, 2)?;
    assert_eq!(shared, notes[2]);
    assert_eq!(world.allgather_objects(&notes[me])?, notes);
    assert_eq!(
        world.gather_objects(&(), 1)?,
        (me == 1).then(|| vec![(); 3])
    );
    assert_eq!(
        world.scatter_objects(&notes[..if me == 0 { 3 } else { 0 }], 0)?,
        notes[me]
    );
    assert_eq!(world.alltoall_objects(&notes)?, vec![note(me); 3]);
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn a_message_of_another_type_stays_receivable(world: Communicator) -> Result<()> {
    world.send_object("text", 0)?;
    world.send("raw", 0)?;
    assert_fails(
        world.recv_object::<Note>(0),
        ErrorClass::Type,
        "Note from rank 0",
    );
    assert_eq!(world.recv_object::<String>(0)?.0, "text");
    assert_fails(world.recv_object::<String>(0), ErrorClass::Type, "raw data");
    assert_eq!(world.recv_vec::<u8>(0)?.0, b"raw");
    assert_fails(world.recv_object::<()>(None), ErrorClass::Rank, "None");
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn a_value_that_cannot_be_encoded_fails_every_receiver(world: Communicator) -> Result<()> {
    let (mut mine, cause) = match world.rank() {
        0 => (Note::Secret, "cannot serialize"),
        _ => (note(1), "from rank 0"),
    };
    assert_fails(
        world.broadcast_object(&mut mine, 0),
        ErrorClass::Type,
        cause,
    );
    assert_fails(world.allgather_objects(&mine), ErrorClass::Type, cause);
    assert_fails(
        world.scatter_objects(&[mine.clone(), mine], 0),
        ErrorClass::Type,
        cause,
    );
    world.barrier()
}
