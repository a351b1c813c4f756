#!/usr/bin/env bash
# The fault matrix on shared memory and TCP. Runs on the first of seven hosts; each phase has one of
# the others to itself. SHM_FAULTS and TCP_FAULTS choose among the faults.
matrix=$(dirname "$0")/matrix
# shellcheck source=ci/launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

# Packets are lost one by one, as on a cable, and not 64 KiB at a time.
for host in h{1..7}; do ip -n "$host" link set eth0 gso_max_segs 1; done
hosts=$(echo h{2..7})

echo "== shared memory"
TOGETHER=1 "$matrix" "${SHM_FAULTS:-rank survival daemon link loss files}" all "$hosts"
echo "== TCP"
"$matrix" "${TCP_FAULTS:-rank survival daemon link traffic loss files}" all "$hosts"
