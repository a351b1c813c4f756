#!/usr/bin/env bash
# The doctor on busy hosts. Runs on the first of four hosts of ci/lab/ssh-hosts, $TURNS times.
# shellcheck source=ci/launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

for _ in $(seq $((2 * $(nproc)))); do
  while :; do :; done &
done

echo "a healthy cluster under load"
for _ in $(seq "${TURNS:-1}"); do
  rmpirun --doctor -H 'h[1-4]' >log || fail "$(<log)"
  grep -Eq '^warning +load .*busy' log || fail "the load is not named: $(<log)"
  ! grep -E '^warning +(tcp|loss)' log || fail "a link is blamed: $(<log)"
done

echo "a slow link under load"
tc -n h3 qdisc add dev eth0 root handle 1: htb
tc -n h3 class add dev eth0 parent 1: classid 1:1 htb rate 30mbit quantum 60000
tc -n h3 filter add dev eth0 parent 1: u32 match ip dst 192.0.2.2 flowid 1:1
fails 1 'FAULT +tcp +h2 to h3 +this pair is slow' rmpirun --doctor -H 'h[1-3]'
