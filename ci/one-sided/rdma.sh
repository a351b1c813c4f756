#!/usr/bin/env bash
# Runs on guest "a" of ci/lab/roce-pair, with trial.c built as /mnt/share/bin/one-sided.
#
#   rdma.sh [DEVICE...]   every device of the guest unless some are named
set -euo pipefail
bin=/mnt/share/bin
export LD_LIBRARY_PATH=/mnt/share/lib
(($#)) || set -- /sys/class/infiniband/*

for device in "${@##*/}"; do
  echo "== $device: one-sided calls, with two ranks on the host that holds the counters"
  timeout 300 "$bin/rmpirun" --allow-run-as-root --mca btl openib,vader,self --mca verbs_if_include "$device" \
    --report-counts --host a:2,b "$bin/one-sided" 2>&1 | tee /run/one-sided
  [[ $(grep -c "window: correct" /run/one-sided) == 3 ]]
  grep -Eq "rank 2 verbs.* rdma_writes=[1-9]" /run/one-sided
done
