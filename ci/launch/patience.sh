#!/usr/bin/env bash
# Slow ranks are no fault. Runs on the first of two hosts, and mostly sleeps.
source "$(dirname "$0")/setup.sh"

# Each of these has rank 1 stopped, in the middle of large transfers, for as long as the other job runs.
stopped=()
for hosts in h1,h2 h2,h2; do
  rmpirun -H $hosts ./phases large >"$hosts.log" 2>&1 &
  within 100 has_ready_ranks $hosts.log 2 || fail "the job did not start: $(<$hosts.log)"
  kill -STOP "$(process_of_rank $hosts.log 1)"
  stopped+=($!)
done

prints 'received 42' rmpirun -H h1,h2 ./trial late 90
echo "a first message reached a rank that made no MPI call for 90 s"

for launcher in "${stopped[@]}"; do
  kill -TERM "$launcher" || fail "a stopped rank ended its job: $(cat ./*.log)"
  status=0
  wait "$launcher" || status=$?
  [[ $status = 143 ]] || fail "a job with a stopped rank gave status $status: $(cat ./*.log)"
done
nothing_is_left "ending jobs with stopped ranks"
echo "a rank that was stopped for 90 s was no fault"
