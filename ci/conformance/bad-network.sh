#!/usr/bin/env bash
# TCP where packets get lost, and where only the ranks' own connections are cut, so that it is not
# the launcher that notices. Runs on the first of five hosts, and mostly waits.
cp "$BUILT/rmpi-conformance" /run
# shellcheck source=ci/launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

# drop HOST CONDITION: the host drops such packets from other hosts, but for those of SSH.
drop() {
  ip netns exec "$1" nft -f - <<END
table inet lab {
  chain input {
    type filter hook input priority 0
    tcp sport 22 accept
    tcp dport 22 accept
    iif eth0 meta l4proto tcp $2 drop
  }
}
END
}

# ends_naming HOST SAYING LAUNCHER LOG
ends_naming() {
  local since=$SECONDS
  wait "$3" && fail "a cut went unnoticed: $(<"$4")"
  [[ $(<"$4") =~ rank\ 1\ on\ $1.*$2 ]] || fail "a cut was not explained: $(<"$4")"
  echo "$4: ended after $((SECONDS - since)) s"
}

# cut_during PHASE HOST
cut_during() {
  rmpirun --bind-to none -H "h1,$2" ./trial "$1" >"cut-$1" 2>&1 &
  within 100 has_ready_ranks "cut-$1" 2 || fail "the job did not start: $(<"cut-$1")"
  sleep 2
  drop "$2" ''
  ends_naming "$2" 'over TCP' $! "cut-$1"
}

never_connected() {
  drop h4 ''
  rmpirun --bind-to none -H h1,h4 /run/rmpi-conformance --short >firewall 2>&1 &
  ends_naming h4 'over TCP' $! firewall
}

lossy() {
  drop h5 'numgen random mod 100 < 5'
  rmpirun --bind-to none -H h1,h5 /run/rmpi-conformance --short --soak 15 >loss 2>&1 || fail "with loss: $(<loss)"
  echo "with 5% loss: $(tail -1 loss)"
}

trials=()
cut_during small h2 & trials+=($!)
cut_during large h3 & trials+=($!)
never_connected & trials+=($!)
lossy & trials+=($!)
for trial in "${trials[@]}"; do wait "$trial"; done
