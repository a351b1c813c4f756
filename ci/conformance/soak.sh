#!/usr/bin/env bash
# Random checked traffic among five ranks on three hosts for SOAK_SECONDS, over shared memory and TCP.
# Fails if any process of the job gains 2 MiB in the second half. Runs on the first of three hosts.
cp "$BUILT/rmpi-conformance" /run
# shellcheck source=ci/launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"
seconds=${SOAK_SECONDS:-1800}
# Otherwise glibc keeps up to 64 MiB of the freed buffers, which would hide a leak.
export MALLOC_MMAP_THRESHOLD_=65536

MPIEXEC_TIMEOUT=$((2 * seconds + 200)) rmpirun --bind-to none -H h1:2,h2:2,h3 /run/rmpi-conformance --soak "$seconds" &
launcher=$!
while sleep $((seconds / 180 + 1)) && kill -0 $launcher 2>/dev/null; do
  ps -C rmpirun,rmpi-conformance -o pid=,comm=,rss= | sed "s/^/$SECONDS /"
done >samples
wait $launcher

# Buffers of up to 8 MiB come and go, so it is the least that a process held in each tenth that counts.
awk -v seconds="$seconds" '
  function lesser(a, b) { return a < b ? a : b }
  function greater(a, b) { return a > b ? a : b }
  { process = $3 " " $2; tenth = int($1 * 10 / seconds); processes[process]
    if (!((process, tenth) in least) || $4 < least[process, tenth]) least[process, tenth] = $4 }
  END {
    for (process in processes) {
      line = process ", KiB resident in each tenth:"
      for (tenth = 0; tenth < 10; tenth++) line = line " " least[process, tenth]
      print line
      if (lesser(least[process, 8], least[process, 9]) > 2048 + greater(least[process, 3], least[process, 4])) grew = 1
    }
    exit grew
  }' samples || fail "memory grew"
