"""Installing programs that others wrote, and starting them on rmpi and on MPICH."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("RMPI_CACHE", Path.home() / ".cache/rmpi")) / "suites"
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/rmpi/peers"))


@dataclass
class Options:
    prefix: Path
    ranks: list[int]
    quick: bool
    names: list[str]


def parse_options(description: str | None, names: str = "") -> Options:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("prefix", type=Path, help="where rmpi is installed")
    if names:
        parser.add_argument("names", nargs="*", help=names)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--quick", action="store_true", help="run the part that CI runs")
    args = parser.parse_intermixed_args()
    return Options(args.prefix.resolve(), args.ranks, args.quick, getattr(args, "names", []))


def attempt(
    command: list[str], folder: Path | None = None, seconds: int = 900
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end or its time limit, with both kinds of output in `stdout`."""
    return subprocess.run(
        ["timeout", "-k", "5", str(seconds), *command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )


def run(command: list[str], folder: Path | None = None, seconds: int = 900) -> str:
    """The output of a command that must succeed."""
    done = attempt(command, folder, seconds)
    if done.returncode:
        sys.exit(f"{done.stdout[-4000:]}\nexit {done.returncode} from {' '.join(command)}")
    return done.stdout


def python_with(*requirements: str, home: Path = CACHE / "python") -> Path:
    """The `bin` of a Python environment that has these wheels."""
    if not (home / "bin/pip").exists():
        run([sys.executable, "-m", "venv", str(home)])
    run([f"{home}/bin/pip", "install", "-q", "--no-deps", "--only-binary=:all:", *requirements])
    return home / "bin"


def debian_with(*packages: str) -> None:
    if attempt(["dpkg", "-s", *packages]).returncode:
        apt = ["apt-get", "-qq", "install", "-y", "--no-install-recommends"]
        run(["env", "DEBIAN_FRONTEND=noninteractive", *apt, *packages])


def conda_with(home: Path, *packages: str) -> Path:
    """An environment that has these packages of conda-forge."""
    if not home.is_dir():
        root = ["--root-prefix", str(PEERS / ".mamba")]
        run(["micromamba", "create", "-qy", *root, "-p", str(home), "-c", "conda-forge", *packages])
    return home


def on_rmpi(prefix: Path, ranks: int) -> list[str]:
    flags = [
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--mca",
        "btl_tcp_if_include",
        "lo",
    ]
    return [f"{prefix}/bin/rmpirun", *flags, "-n", str(ranks)]


def on_mpich(ranks: int) -> list[str]:
    """conda-forge's MPICH 5, kept to this machine, and yielding since it may be oversubscribed."""
    home = conda_with(PEERS / "mpich", "mpich>=5")
    settings = [
        f"LD_LIBRARY_PATH={home}/lib",
        "UCX_TLS=self,sm",
        "FI_PROVIDER=shm",
        "MPIR_CVAR_ENABLE_HEAVY_YIELD=1",
    ]
    return ["env", *settings, f"{home}/bin/mpiexec", "-hosts", "127.0.0.1", "-n", str(ranks)]
