use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use rmpi::{Communicator, ErrorClass, Result};
use serde::de::DeserializeOwned;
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

/// Receives `value` as a `T`. After an error the message must still be there.
fn received_as<T: DeserializeOwned>(world: &Communicator, value: impl Serialize) -> Result<T> {
    world.send_object(&value, 0)?;
    let received = world.recv_object(0).map(|(value, _)| value);
    if received.is_err() {
        world.try_claim(0)?.expect("it is gone").recv_vec::<u8>()?;
    }
    received
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wrapper<T>(T);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pair<T>(u8, T);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record<T> {
    field: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Choice<T> {
    Unit,
    One(T),
    Two(u8, T),
    Named { field: T },
}

#[rmpi_test::test(ranks = 1)]
fn a_value_is_not_read_as_another_kind(world: Communicator) -> Result<()> {
    macro_rules! refused {
        ($($value:expr => $sent:ty, $other:ty;)*) => {$(
            let value: $sent = $value;
            assert_eq!(received_as::<$sent>(&world, &value)?, value);
            assert_fails(received_as::<$other>(&world, &value), ErrorClass::Type, "another type");
        )*};
    }
    // Bincode alone would read each of these without a complaint.
    refused! {
        -3 => i64, u64;
        5 => u32, i32;
        -1 => i8, u8;
        1 => u8, bool;
        'a' => char, u32;
        1.5 => f64, [f32; 2];
        0 => u64, String;
        Some(1) => Option<u64>, Vec<u64>;
        (7, 8) => (u8, u64), (u64, u8);
        Choice::Unit => Choice<u8>, u32;
        vec![-3] => Vec<i64>, Vec<u64>;
        Some(-3) => Option<i64>, Option<u64>;
        [(-3, 1)].into() => BTreeMap<i64, u8>, BTreeMap<u64, u8>;
        [(1, -3)].into() => BTreeMap<u8, i64>, BTreeMap<u8, u64>;
        Wrapper(-3) => Wrapper<i64>, Wrapper<u64>;
        Pair(1, -3) => Pair<i64>, Pair<u64>;
        Record { field: -3 } => Record<i64>, Record<u64>;
        Choice::One(-3) => Choice<i64>, Choice<u64>;
        Choice::Two(1, -3) => Choice<i64>, Choice<u64>;
        Choice::Named { field: -3 } => Choice<i64>, Choice<u64>;
    }
    assert_fails(
        received_as::<u16>(&world, 70_000u32),
        ErrorClass::Type,
        "u16",
    );
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn a_value_arrives_as_any_type_that_reads_it_unchanged(world: Communicator) -> Result<()> {
    assert_eq!(received_as::<i64>(&world, -3)?, -3);
    assert_eq!(received_as::<u16>(&world, 300usize)?, 300);
    assert_eq!(
        received_as::<Vec<String>>(&world, &["a", "bc"][..])?,
        ["a", "bc"]
    );
    assert_eq!(received_as::<Vec<u8>>(&world, "text")?, b"text");
    assert_eq!(received_as::<Vec<u8>>(&world, c"text")?, b"text");
    assert_eq!(
        received_as::<Pair<f32>>(&world, (1u8, Wrapper(0.5f32)))?,
        Pair(1, 0.5)
    );
    assert_eq!(
        received_as::<Vec<(u8, char)>>(&world, BTreeMap::from([(1u8, 'a')]))?,
        [(1, 'a')]
    );

    type Many = (
        Duration,
        IpAddr,
        PathBuf,
        OsString,
        CString,
        Range<u128>,
        Result<(), i128>,
    );
    let many: Many = (
        Duration::MAX,
        [127, 0, 0, 1].into(),
        "a/b".into(),
        "é".into(),
        c"c".into(),
        1..u128::MAX,
        Err(i128::MIN),
    );
    assert_eq!(received_as::<Many>(&world, &many)?, many);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn collectives_refuse_another_kind(world: Communicator) -> Result<()> {
    let gathered = match world.rank() {
        0 => world.allgather_objects(&-3i64).map(drop),
        _ => world.allgather_objects(&3u64).map(drop),
    };
    assert_fails(gathered, ErrorClass::Type, "another type");
    if world.rank() == 0 {
        return world.broadcast_object(&mut -3i64, 0);
    }
    assert_fails(
        world.broadcast_object(&mut 0u64, 0),
        ErrorClass::Type,
        "u64 from rank 0",
    );
    Ok(())
}
