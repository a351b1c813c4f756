#!/usr/bin/env bash
# Runs on the first of two hosts.
here=$(realpath "$(dirname "$0")")
cp "$here/mistakes.c" "$here/reports.py" "$BUILT/rmpi-mistakes" /run
cp "$here/../../crates/rmpi-conformance/src/bin/rmpi-mistakes.rs" /run
# shellcheck source=ci/launch/setup.sh
source "$here/../launch/setup.sh"

mpicc -g -O1 -pthread -o mistakes /run/mistakes.c
# The second host's clock runs days ahead, which a trace must undo.
cat >skewed <<'END'
#!/bin/sh
[ "$(hostname)" = h1 ] || exec unshare --time --monotonic 300000 --fork --kill-child /run/work/mistakes "$@"
exec /run/work/mistakes "$@"
END
chmod +x skewed

python3 /run/reports.py h1:3 ./mistakes /run/rmpi-mistakes
python3 /run/reports.py h1:2,h2 ./skewed /run/rmpi-mistakes
