//! `rmpirun` as its users see it. Other hosts are played by a stand-in agent that runs the daemon on
//! this machine; real sshd and Slurm are left to `ci/checks`.

mod command_line;
mod dialects;
mod doctor;
mod endings;
mod harness;
mod joining;
mod outages;
mod placement;
mod remote;
mod settings;
mod streams;
