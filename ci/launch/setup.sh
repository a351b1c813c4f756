# shellcheck shell=bash
# Sourced first by each script here, inside a lab, with the prefix in $PREFIX.
#
# It moves a copy of the prefix to a path with a space, builds `trial` and `phases` with it, and
# gives the lab empty directories of its own, in which any file that a job leaves will show.
set -euo pipefail

prefix='/run/my prefix'
work=/run/work
cp -a "${PREFIX:?}" "$prefix"
chmod -R a+rX "$prefix"
mkdir -m 777 $work
"$prefix/bin/mpicc" -O1 -o $work/trial "$(dirname "${BASH_SOURCE[0]}")/trial.c"
"$prefix/bin/mpicc" -O1 -o $work/phases "$(dirname "${BASH_SOURCE[0]}")/../faults/phases.c"
cd $work
mount -t tmpfs tmpfs /tmp
mount -t tmpfs tmpfs /dev/shm
unset TMPDIR
export PATH="$prefix/bin:$work:$PATH" RMPI_ALLOW_RUN_AS_ROOT=1 MPIEXEC_TIMEOUT=200 LC_ALL=C
exec </dev/null

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# prints EXPECTED COMMAND...: the command succeeds, and its sorted lines, joined by commas, match.
prints() {
  local expected=$1 output
  shift
  output=$("$@" | sort | paste -sd,) || fail "$* gave status $?"
  # shellcheck disable=SC2053 # The expectation is a pattern.
  [[ $output = $expected ]] || fail "$* printed '$output', not '$expected'"
}

# fails STATUS PATTERN COMMAND...
fails() {
  local expected=$1 pattern=$2 output status=0
  shift 2
  output=$("$@" 2>&1) || status=$?
  [[ $status = "$expected" && $output =~ $pattern ]] ||
    fail "$* gave status $status and '$output', not $expected and '$pattern'"
}

# within SECONDS COMMAND...: waits until the command succeeds.
within() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

has_ready_ranks() { [[ -e $1 && $(grep -c '^ready' "$1") = "$2" ]]; }
process_of_rank() { awk -v rank="$2" '$1 == "ready" && $2 == rank { print $3 }' "$1"; }

# The lab has its own process ids, so these can only be ours.
leftovers() {
  ps -eo stat,comm,args | awk '$1 !~ /Z/ && $2 ~ /^(rmpirun|trial|phases|ssh|srun)$/'
  find /tmp /dev/shm -mindepth 1
}
is_clean() { [[ -z $(leftovers) ]]; }
nothing_is_left() { within 30 is_clean || fail "after $*, there remained: $(leftovers)"; }
