#!/usr/bin/env bash
# 64 hosts through real sshd, and 1,000 through a stand-in. Runs on the first of 64 hosts.
source "$(dirname "$0")/setup.sh"

export RMPI_LAUNCH_TIMEOUT=150 RMPI_LINK_TIMEOUT=150

prints "$(for n in $(seq 64); do echo "$((n - 1))/64 h$n"; done | sort | paste -sd,)" \
  rmpirun -H 'h[1-64]' ./trial ring
echo "64 SSH hosts"

# shellcheck disable=SC2016 # The agent expands its own arguments.
echo 'shift; eval "exec $*"' >agent
(ulimit -Sn 1024 && rmpirun --launch-agent "sh $work/agent" -H 'node[1-1000]' ./trial)
nothing_is_left "1,000 hosts"
echo "1,000 stand-in hosts"
