//! `rmpi-bench`: IMB-like benchmarks on the public `rmpi` API, and plots of their results.
//!
//! `options` reads the command line, `driver` walks over benchmarks, groups and sizes, `suites`
//! holds what is timed, and `report` writes the tables that `plot` reads back.

mod benchmark;
mod columns;
mod driver;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod groups;
mod launch;
mod options;
mod payload;
mod plot;
mod report;
mod suites;

use std::io::{self, Write};
use std::process::ExitCode;

use options::{Command, Options};

/// Why the program stops; only ever shown to the user.
type Failure = Box<dyn std::error::Error>;

const USAGE_ERROR: u8 = 2;

/// Runs `rmpi-bench` with the arguments of this process.
pub fn run() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect();
    let outcome = match arguments.split_first() {
        Some((first, rest)) if first == "plot" => plot::run(rest).map(|()| ExitCode::SUCCESS),
        _ if launch::has_launcher() => run_as_rank(&arguments),
        _ => match interpret(&arguments) {
            Ok(options) => launch::local_ranks(&options),
            Err(status) => Ok(status),
        },
    };
    outcome.unwrap_or_else(|failure| {
        eprintln!("rmpi-bench: {failure}");
        ExitCode::FAILURE
    })
}

/// Rank 0 alone reads the command line: the files it names may be on no other host.
fn run_as_rank(arguments: &[String]) -> Result<ExitCode, Failure> {
    let world = rmpi::init()?;
    let mut status = ExitCode::SUCCESS;
    let mut options = None;
    if world.rank() == 0 {
        options = interpret(arguments).map_err(|end| status = end).ok();
    }
    world.broadcast_object(&mut options, 0)?;
    if let Some(options) = options {
        driver::run(&world, &options, arguments)?;
    }
    Ok(status)
}

/// The options to run with, or the exit status once help or an error has been printed.
fn interpret(arguments: &[String]) -> Result<Options, ExitCode> {
    match options::parse(arguments) {
        Ok(Command::Run(options)) => Ok(*options),
        Ok(Command::Print(text)) => Err(match io::stdout().write_all(text.as_bytes()) {
            Ok(()) => ExitCode::SUCCESS,
            Err(_) => ExitCode::FAILURE,
        }),
        Err(mistake) => {
            eprintln!("rmpi-bench: {mistake}");
            Err(ExitCode::from(USAGE_ERROR))
        }
    }
}
