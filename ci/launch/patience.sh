#!/usr/bin/env bash
# Slow ranks are no fault. Runs on the first of two hosts, and mostly sleeps.
source "$(dirname "$0")/setup.sh"
seconds=${PATIENCE_SECONDS:-90}
MPIEXEC_TIMEOUT=$((seconds + 200))

# Each of these has rank 1 stopped, in the middle of large transfers, for as long as the other job runs.
stopped=()
for hosts in h1,h2 h2,h2; do
  rmpirun -H $hosts ./phases large >"$hosts.log" 2>&1 &
  within 100 has_ready_ranks $hosts.log 2 || fail "the job did not start: $(<$hosts.log)"
  kill -STOP "$(process_of_rank $hosts.log 1)"
  stopped+=($!)
done

prints 'received 42' rmpirun -H h1,h2 ./trial late "$seconds"
echo "a first message reached a rank that made no MPI call for $seconds s"

for hosts in h1,h2 h2,h2; do
  kill -CONT "$(process_of_rank $hosts.log 1)" || fail "a stopped rank was ended: $(<$hosts.log)"
done
# A transfer that resumed wrongly would end its job meanwhile.
sleep 2
kill -STOP "$(process_of_rank h1,h2.log 1)" "$(process_of_rank h2,h2.log 1)" || fail "on resuming: $(cat ./*.log)"

for launcher in "${stopped[@]}"; do
  kill -TERM "$launcher" || fail "a stopped rank ended its job: $(cat ./*.log)"
  status=0
  wait "$launcher" || status=$?
  [[ $status = 143 ]] || fail "a job with a stopped rank gave status $status: $(cat ./*.log)"
done
nothing_is_left "ending jobs with stopped ranks"
echo "a rank that was stopped for $seconds s was no fault"
