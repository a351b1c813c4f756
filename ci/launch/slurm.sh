#!/usr/bin/env bash
# Launching under real Slurm, and under MPICH's mpiexec. There is no sshd in this lab.
# shellcheck disable=SC2016 # Ranks expand their own variables.
source "$(dirname "$0")/setup.sh"

four='0/4 *,1/4 *,2/4 *,3/4 *'
where='echo $PMI_RANK $SLURMD_NODENAME'
allocate() { timeout 100 salloc -Q "$@"; }

echo "srun and mpiexec start rmpi programs"
prints "$four" timeout 100 srun --mpi=pmi2 -N2 -n4 ./trial ring
prints "$four" timeout 100 srun --mpi=pmi2 -N2 -n4 -m cyclic ./trial ring
prints "$four" timeout 100 srun --mpi=pmix -N2 -n4 ./trial ring
RMPI_CHECK=1 RMPI_VERBOSE=1 timeout 100 srun --mpi=pmix -N2 -n3 -m cyclic "$prefix/bin/rmpi-conformance" >conformance 2>&1 ||
  fail "under PMIx: $(<conformance)"
grep -q 'rank 0 -> rank 1: tcp' conformance || fail "the nodes count as one host: $(<conformance)"
prints "$four" mpiexec.mpich -n 4 ./trial ring
output=$(timeout 100 srun --mpi=none -n2 ./trial ring 2>&1) && fail "two ranks 0 of 1 ran: $output"
[[ $output = *--mpi=pmi2* ]] || fail "the wrong launcher went unexplained: $output"

echo "rmpirun takes hosts and slots from the allocation"
prints '0 n1,1 n1,2 n2' allocate -N2 -n3 rmpirun sh -c "$where"
prints '0 n2,1 n1' allocate -N2 -n2 -c2 rmpirun -H n2,n1 sh -c "$where"
prints "$four" allocate -N2 --ntasks-per-node=2 rmpirun ./trial ring
fails 1 'have 2 slots.*Slurm allocation' allocate -N2 -n2 rmpirun -n 3 true
fails 3 'rank 1 on n2 exited with status 3' allocate -N2 -n2 rmpirun sh -c 'exit $((PMI_RANK * 3))'

echo "options for the job's tasks do not shape our steps, and a step may have fewer nodes than its job"
prints '0 n1 1,1 n2 1' allocate -N2 -n2 env SLURM_GPUS_PER_TASK=1 SLURM_GPUS=2 SLURM_CPUS_PER_GPU=9 SRUN_CPUS_PER_TASK=9 \
  rmpirun sh -c "$where"' $SLURM_GPUS_PER_TASK'
prints '0 n2,1 n2' allocate -N2 -n4 srun -N1 -n1 -w n2 rmpirun -n 2 sh -c "$where"

echo "input and output pass through srun exactly"
head -c 3000000 /dev/urandom >input
allocate -N2 -n2 sh -c 'rmpirun --stdin 1 cat <input >output'
cmp input output

echo "a batch script"
printf '#!/bin/sh\n./trial ring\nrmpirun ./trial ring\n' >job.sh
sbatch -Q -N2 -n4 -o batch.log job.sh
batch_has_ended() { [[ -z $(squeue -h) ]]; }
within 100 batch_has_ended || fail "the batch job did not end"
prints "0/1 *,$four" cat batch.log

echo "a killed launcher leaves nothing in the allocation"
allocate -N2 -n2 sh -c 'rmpirun ./phases small >ranks & echo $! >launcher; until [ -e release ]; do sleep 0.1; done' &
within 100 has_ready_ranks ranks 2 || fail "the job did not start"
kill -KILL "$(<launcher)"
nothing_is_left "SIGKILL"
touch release
wait $!
