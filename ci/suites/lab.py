"""Moving the running script into the lab of ci/lab, onto the first of its hosts."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

LAB = Path(__file__).resolve().parents[1] / "lab"
HOSTS = "h1,h2"


def enter(card: bool, other_libibverbs: Sequence[Path] = (), arguments: Sequence[str] = (), hosts: int = 2) -> None:
    """Returns inside the lab. Outside, runs this script there with more `arguments`, and exits.

    The lab has no network beyond its hosts, so download what you need first.
    """
    if os.environ.get("IN_LAB"):
        return
    if os.geteuid():
        sys.exit("the lab makes its hosts from namespaces, which needs root")
    with tempfile.NamedTemporaryFile("w") as script:
        command = shlex.join([sys.executable, *sys.argv[:1], *arguments, *sys.argv[1:]])
        print(f"IN_LAB=1 exec {command}", file=script, flush=True)
        lab = LAB / ("model-card" if card else "ssh-hosts")
        others = other_libibverbs if card else ()
        sys.exit(subprocess.run([lab, str(hosts), script.name, *others], check=False).returncode)
