#!/usr/bin/env bash
# Runs on the first of four hosts.
cp "$BUILT/rmpi-conformance" /run
# shellcheck source=ci/launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

# conforms 'RMPIRUN FLAGS' [ARGUMENT...]
conforms() {
  local flags since=$SECONDS
  read -ra flags <<<"$1"
  shift
  rmpirun --bind-to none "${flags[@]}" /run/rmpi-conformance "$@" >log 2>&1 || fail "${flags[*]} $*: $(<log)"
  echo "${flags[*]} $*: $(grep -c passed log) passed in $((SECONDS - since)) s"
}

conforms '-H h1:2 --mca btl sm'
conforms '-H h1:2 --mca btl tcp'
conforms '-H h1,h2'
conforms '-H h1:3 --mca shm_single_copy false --eager-budget 20k' --short
conforms '-H h1:2,h2:2,h3:2,h4:2 --eager-budget 20k' --short
conforms '-H h1:2,h2,h3' --short --soak 3
