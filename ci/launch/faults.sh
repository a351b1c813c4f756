#!/usr/bin/env bash
# A fault in each phase of a job ends it within 30 s, names the culprit and leaves nothing behind.
# Runs on the first of seven hosts; each phase has one of the others to itself.
source "$(dirname "$0")/setup.sh"

phases=(start-up small large collective epoch shutdown)

# trial FAULT PHASE HOST_OF_RANK_0 HOST_OF_RANK_1
trial() {
  local fault=$1 host=$4 log=$1-$2-$3.log expected status=0
  rmpirun --bind-to none -H "$3,$host" ./trial "$2" >"$log" 2>&1 &
  local launcher=$!
  within 100 has_ready_ranks "$log" 2 || fail "$log: the job did not start: $(<"$log")"
  local victim since=$SECONDS
  victim=$(process_of_rank "$log" 1)
  case $fault in
  rank) kill -KILL "$victim" && expected="^137 .*rank 1 on $host was killed" ;;
  daemon) kill -KILL "$(parent_of "$victim")" && expected="^1 .*lost host $host" ;;
  link) ip -n "$host" link set eth0 down && expected="^[1-9].*\b$host\b" ;;
  esac
  wait $launcher || status=$?
  [[ "$status $(<"$log")" =~ $expected ]] || fail "$log: status $status and: $(<"$log")"
  within 30 test ! -e "/proc/$victim" || fail "$log: rank 1 is still running"
  ((SECONDS - since <= 30)) || fail "$log: ending took $((SECONDS - since)) s"
  echo "$fault, $2, $3 and $host: ended in $((SECONDS - since)) s"
}

# in_every_phase FAULT TRANSPORT
in_every_phase() {
  local trials=() index host
  for index in "${!phases[@]}"; do
    host=h$((index + 2))
    trial "$1" "${phases[index]}" "$([[ $2 = tcp ]] && echo h1 || echo $host)" $host &
    trials+=($!)
  done
  for index in "${trials[@]}"; do wait "$index"; done
  nothing_is_left "the fault '$1' over $2"
}

for hosts in h2,h2 h1,h2; do
  output=$(timeout 30 rmpirun -H $hosts ./trial files 2>&1) && fail "exhausted files went unnoticed"
  [[ $output =~ rank\ 1 && $output =~ open\ files ]] || fail "exhausted files on $hosts: $output"
done
for transport in shm tcp; do
  in_every_phase rank $transport
  in_every_phase daemon $transport
done
in_every_phase link tcp
