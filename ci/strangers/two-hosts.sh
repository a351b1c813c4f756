#!/usr/bin/env bash
# Runs on the first of two hosts.
here=$(dirname "$0")
# shellcheck source=ci/launch/setup.sh
source "$here/../launch/setup.sh"

ulimit -n 4096
python3 "$here/visit.py"
nothing_is_left "the visits"
