//! Ports and sockets between the ranks of one job, and the options of a spawn.

use std::env;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use rmpi::op::Sum;
use rmpi::{Communicator, ErrorClass, Port, Program, Result};

use crate::assert_fails;

#[rmpi_test::test(ranks = [2, 5])]
fn two_halves_meet_at_a_port(world: Communicator) -> Result<()> {
    let is_client = world.rank() % 2 == 1;
    let half = world.split(usize::from(is_client), 0)?.unwrap();
    let port = (world.rank() == 0).then(Port::open).transpose()?;
    let mut name = port.as_ref().map_or(String::new(), |it| it.name().into());
    world.broadcast_object(&mut name, 0)?;
    let other = match is_client {
        true => half.connect(&name, 0)?,
        false => half.accept(port.as_ref(), 0)?,
    };
    assert_eq!(other.merge(is_client)?.allreduce(&1, Sum)?, world.size());
    other.disconnect()?;

    drop(port);
    world.barrier()?;
    for gone in [&name, "no port"] {
        assert_eq!(half.connect(gone, 0).unwrap_err().class(), ErrorClass::Port);
    }
    assert!(rmpi::parent()?.is_none());
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn a_socket_joins_two_processes_and_is_left_as_it_was(world: Communicator) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut address = listener.local_addr().unwrap();
    world.broadcast_object(&mut address, 0)?;
    let mut socket = match world.rank() {
        0 => listener.accept().unwrap().0,
        _ => TcpStream::connect(address).unwrap(),
    };
    let other = Communicator::join(&socket)?;
    std::io::Write::write_all(&mut socket, &[world.rank() as u8]).unwrap();
    let (mut by_socket, mut by_message) = ([9], 9usize);
    std::io::Read::read_exact(&mut socket, &mut by_socket).unwrap();
    other.sendrecv(&world.rank(), 0, &mut by_message, 0)?;
    assert_eq!([by_socket[0].into(), by_message], [1 - world.rank(); 2]);
    Ok(())
}

#[rmpi_test::test(ranks = 2, setting = concat!("names_directory=", env!("CARGO_TARGET_TMPDIR"), "/names"))]
fn a_published_port_is_found_until_it_is_dropped(world: Communicator) -> Result<()> {
    let alone = world.split(world.rank(), 0)?.unwrap();
    let service = format!("service {}", world.allreduce(&std::process::id(), Sum)?);
    assert_fails(Port::look_up(&service), ErrorClass::Name, &service);
    world.barrier()?;
    let other = if world.rank() == 0 {
        let mut port = Port::open()?;
        port.publish(&service)?;
        assert_fails(port.publish(&service), ErrorClass::Service, "already");
        assert_eq!(Port::look_up(&service)?, port.name());
        world.barrier()?;
        alone.accept(&port, 0)?
    } else {
        world.barrier()?;
        alone.connect(&Port::look_up(&service)?, 0)?
    };
    assert_eq!(other.allreduce(&world.rank(), Sum)?, 1 - world.rank());
    other.disconnect()?;
    assert_fails(Port::look_up(&service), ErrorClass::Name, &service);
    Ok(())
}

/// A child's rank and job size, last argument, variable and directory.
type Report = (usize, usize, String, Option<String>, PathBuf);

/// The children are this same test.
#[test]
#[ignore = "needs `rmpirun -n 1 --host localhost:4`, as ci/checks/rust-api gives it"]
fn programs_start_as_they_are_described() -> Result<()> {
    let world = rmpi::init()?;
    if let Some(parent) = rmpi::parent()? {
        let (argument, variable) = (env::args().next_back().unwrap(), env::var("GIVEN").ok());
        let report: Report = (
            world.rank(),
            world.size(),
            argument,
            variable,
            env::current_dir()?,
        );
        parent.send_object(&report, 0)?;
        return parent.disconnect();
    }
    let (exe, folder) = (env::current_exe()?, tempfile::tempdir()?);
    let (here, there) = (env::current_dir()?, folder.path().canonicalize()?);
    let this_test = [
        "dynamic::programs_start_as_they_are_described",
        "--ignored",
        "--exact",
    ];
    let child = |ranks| Program::new(&exe, ranks).args(this_test);
    let reports = |programs: &[Program]| -> Result<Vec<Report>> {
        let children = world.spawn_programs(programs, 0)?;
        let ranks = 0..children.remote_group().unwrap().size();
        let reports = ranks
            .map(|rank| Ok(children.recv_object(rank)?.0))
            .collect();
        children.disconnect().and(reports)
    };

    assert_eq!(world.universe_size(), 4);
    let fewer = reports(&[child(9).at_least(2)])?;
    assert_eq!(
        Vec::from_iter(fewer.iter().map(|it| (it.0, it.1))),
        [(0, 3), (1, 3), (2, 3)]
    );

    let hostfile = there.join("hosts");
    std::fs::write(&hostfile, "localhost slots=9\n")?;
    let by_name = Program::new(exe.file_name().unwrap(), 1).path(exe.parent().unwrap());
    let described = [
        child(1)
            .args(["a $b"])
            .env("GIVEN", "c 'd")
            .hosts("localhost:9"),
        by_name
            .args(this_test)
            .directory(&there)
            .hostfile(&hostfile),
    ];
    assert_eq!(
        reports(&described)?,
        [
            (0, 2, "a $b".into(), Some("c 'd".into()), here),
            (1, 2, "--exact".into(), None, there.clone()),
        ]
    );

    let missing = there.join("missing");
    for program in [
        Program::new(&missing, 1),
        child(1).directory(&missing),
        child(1).hostfile(&missing),
    ] {
        assert_fails(reports(&[program]), ErrorClass::Spawn, "missing");
    }
    assert_fails(
        reports(&[child(1).hosts("localhost:many")]),
        ErrorClass::Spawn,
        "many",
    );
    Ok(())
}
