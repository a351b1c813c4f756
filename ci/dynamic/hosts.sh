#!/usr/bin/env bash
# Jobs that spawn and connect, on one host and on two with the model card. $PYTHON has mpi4py.
here=$(dirname "$(realpath "$0")")
# shellcheck source=ci/launch/setup.sh
source "$here/../launch/setup.sh"
mpicc -g -O1 -Wall -Werror -o trial "$here/trial.c"
export RMPI_NAMES_DIRECTORY=$work/names RMPI_BIND_TO=none MPIEXEC_TIMEOUT=100
alone() { timeout 100 "$@"; }

echo "spawned jobs work with their parents"
prints '3 processes, 3 on the first host' rmpirun -q -n 1 ./trial together 2
RMPI_SINGLETON=1 prints '3 processes, 3 on the first host' alone ./trial together 2
prints '5 processes, 2 on the first host' rmpirun --host h1:2,h2:3 -n 2 --mca btl ^openib ./trial together 3
prints '4 processes, 1 on the first host' rmpirun --host h1,h2:3 -n 2 --check ./trial together 2
prints '3 processes, 1 on the first host' alone ./trial together 2 host=h2
prints '4 processes, 2 on the first host' rmpirun --host h2:2 -n 1 ./trial together 3 host=h1:2,localhost
rmpirun -v --host h1:2,h2 -n 1 ./trial together 2 >routes 2>&1
grep -q 'rank 0 on h1 -> rank 0 of job 2 on h1: shm' routes || fail "no shared memory: $(<routes)"
grep -q 'rank 0 on h1 -> rank 1 of job 2 on h2: verbs' routes || fail "no verbs: $(<routes)"
printf '# workers\r\n\r\nh2 slots=2\r\n' >hosts
prints '3 processes, 1 on the first host' rmpirun -n 1 ./trial together 2 hostfile=hosts
prints '?2,0?<stdout>: child in /run with hi there' \
  rmpirun -n 1 --tag-output trial report 1 wdir=/run "path=$work" 'env=GREETING=hi there'
prints 'the last word is 7' rmpirun --host h1:2 -n 1 ./trial last-words 1
prints 'the last word is 7' rmpirun --host h1,h2 -n 1 ./trial last-words 1
prints 'the last word is 7' rmpirun --host h1,h2 -n 1 --mca btl tcp,self ./trial last-words 1
for btl in tcp openib; do
  prints '2 processes, 1 on the first host,2 processes, 2 on the first host' \
    rmpirun -q --host h1:2,h2 -n 1 --mca btl $btl,self ./trial in-turn host=h1 host=h2
  prints '3 processes, 2 on the first host' rmpirun --host h1:2,h2 -n 2 --mca btl $btl,self ./trial together 1
done
nothing_is_left "spawns"

echo "a spawn that cannot work says why"
rmpirun --host h1:2,h2:3 -n 2 ./trial refusals >said
for why in 'cannot find the program' 'before the end of MPI_Init' 'slots for 3 of 1000' \
  'cannot enter the directory' 'soft cannot be' 'not a host name' 'a soft spawn got 3'; do
  grep -q "$why" said || fail "no '$why' in: $(<said)"
done
fails 42 'cannot start on nowhere' rmpirun -n 1 ./trial together 1 host=nowhere
fails 42 'universe of 2' rmpirun -usize 2 -n 1 ./trial together 2

echo "a death ends the jobs that are connected, and no others"
fails 137 'rank 0 of job 2 on h2 was killed' rmpirun --host h1,h2 -n 1 ./trial child-dies 1
fails 137 'ended ranks 0-1 of job 2' rmpirun --host h1,h2:2 -n 1 ./trial parent-dies 2
fails 137 'the parent goes on' rmpirun --host h1,h2 -n 1 ./trial child-dies-later 1
fails 137 'the child goes on' rmpirun --host h1,h2 -n 1 ./trial parent-dies-later 1
fails 101 'of another job on h. is lost' alone ./trial child-dies 2 host=h1,h2
fails 111 'deadlock.*tag 6.*tag 5.*job 2' rmpirun --host h1,h2 -n 1 ./trial deadlock 1
nothing_is_left "deaths"

echo "a program with no launcher leaves nothing"
./trial idle 2 host=h1,h2 >children &
has_waiting_children() { [[ $(grep -c waiting children) = 2 ]]; }
within 30 has_waiting_children || fail "the children did not start"
kill -KILL $!
nothing_is_left "SIGKILL"

echo "jobs that were started apart connect"
rmpirun --host h1,h2 ./trial server >served &
rmpirun --host h2:2 ./trial client
wait $!
prints '4 processes, 1 on the first host' cat served
alone ./trial server >served &
alone ./trial client
wait $!
prints '2 processes, 2 on the first host' cat served
fails 137 'killed' rmpirun --host h2:2 ./trial client dies &
fails 101 'of another job on h2 is lost' rmpirun --host h1:2 ./trial server waits
wait $!
[[ $(stat -c %a names) = 700 ]] || fail "others may read the published names"

echo "rounds of spawn and disconnect stay level"
rmpirun -q -n 1 ./trial rounds "${ROUNDS:-200}"
rmpirun --host h1,h2:2 -n 1 ./trial rounds "$((${ROUNDS:-200} / 4))"

echo "mpi4py's pool"
prints h1 rmpirun -usize 3 -q -n 1 "${PYTHON:?}" "$here/pool.py"
prints 'h1 h2' rmpirun --host h1:2,h2:2 -n 1 "$PYTHON" "$here/pool.py"
LD_LIBRARY_PATH=$prefix/lib prints h1 alone "$PYTHON" "$here/pool.py"
nothing_is_left "pools"

echo "Open MPI's mpirun starts our programs through PMIx"
open_mpi() { alone mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --host h1:2,h2:2 "$@"; }
open_mpi -x RMPI_CHECK=1 -x RMPI_VERBOSE=1 "$prefix/bin/rmpi-conformance" >conformance 2>&1 || fail "$(<conformance)"
grep -q 'rank 0 -> rank 2: verbs' conformance || fail "no verbs: $(<conformance)"
prints '6 processes, 4 on the first host' open_mpi ./trial together 2
