#!/usr/bin/env bash
# Runs on the first of two hosts.
here=$(realpath "$(dirname "$0")")
cp "$here"/{mistakes.c,crashes.*,*.py} "$BUILT/rmpi-mistakes" /run
cp "$here/../../crates/rmpi-conformance/src/bin/rmpi-mistakes.rs" /run
cp "$HARNESS" /run/harness
# shellcheck source=ci/launch/setup.sh
source "$here/../launch/setup.sh"

mpicc -g -O1 -fopenmp -o mistakes /run/mistakes.c
mpicc -g -w -pthread -o crashes /run/crashes.c
mpicc -g -w -pthread -fsanitize=address -o crashes-address /run/crashes.c
mpicxx -g -O1 -o crashes++ /run/crashes.cpp
mpifort -g -O0 -o crashes-f /run/crashes.f90
# The second host's clock runs days ahead, which a trace must undo.
cat >skewed <<'END'
#!/bin/sh
[ "$(hostname)" = h1 ] || exec unshare --time --monotonic 300000 --fork --kill-child /run/work/mistakes "$@"
exec /run/work/mistakes "$@"
END
cat >stuck <<END
#!/bin/sh
LD_LIBRARY_PATH='$prefix/lib' exec /usr/bin/python3 /run/stuck.py "\$@"
END
cat >with-core <<'END'
#!/bin/sh
cd cores && exec prlimit --core=unlimited ../crashes "$@"
END
chmod +x skewed stuck with-core

# Most of these jobs only wait, so the others run meanwhile.
python3 /run/failures.py &
python3 /run/reports.py h1:3 ./mistakes /run/rmpi-mistakes
python3 /run/reports.py h1:2,h2 ./skewed /run/rmpi-mistakes
wait $!
