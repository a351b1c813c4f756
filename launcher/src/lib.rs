//! Starts MPI jobs locally, over SSH or under Slurm.
