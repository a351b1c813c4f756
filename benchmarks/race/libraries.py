"""The MPI libraries that race, imb and apps compare, and how each one is built against and started."""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/rmpi/peers"))
INTEL = PEERS / "impi"
OMPI5 = PEERS / "ompi5"
OPEN_MPI = ["--allow-run-as-root", "--oversubscribe"]


class RunError(Exception):
    """A command could not be run, or ended badly."""


@dataclass
class Library:
    name: str
    compile: list[str]
    launch: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rmpi", type=Path, help="prefix that rmpi is installed in (default: build this checkout)"
    )
    parser.add_argument(
        "--link", choices=["shm", "tcp", "verbs"], help="default: shm, or verbs with --hosts"
    )
    parser.add_argument(
        "--hosts", help="as in a,b: hosts that share this folder, the prefix and $PEERS"
    )
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--turns", type=positive, default=3)
    parser.add_argument("--skip", default="", help="peers to leave out, separated by commas")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def choose(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Library]:
    """The peers asked for, then rmpi. Fills in the defaults of --link and --rmpi."""
    args.link = args.link or ("verbs" if args.hosts else "shm")
    if args.link == ("shm" if args.hosts else "verbs"):
        parser.error("--link verbs needs --hosts, and --link shm cannot have it")
    if not (INTEL.is_dir() and OMPI5.is_dir()):
        parser.error(f"the peers are not in {PEERS}: run {HERE}/peers first")
    args.rmpi = args.rmpi.resolve() if args.rmpi else install_checkout()
    if args.hosts:
        found = between_hosts(args.link, args.hosts, args.rmpi)
    else:
        found = on_this_host(args.link, args.ranks, args.rmpi)
    skipped = set(filter(None, args.skip.split(",")))
    peers = [library.name for library in found[:-1]]
    if not skipped < set(peers):
        parser.error(f"--skip takes some, but not all, of: {', '.join(peers)}")
    for library in found:
        library.launch += ["-n", str(args.ranks)]
    return [library for library in found if library.name not in skipped]


def choose_with_mpich_abi(
    parser: argparse.ArgumentParser, args: argparse.Namespace
) -> list[Library]:
    """Those of `choose` that can run one and the same binary. Open MPI has another ABI."""
    chosen = [library for library in choose(parser, args) if not library.name.startswith("ompi")]
    if len(chosen) < 2:
        parser.error("--skip must leave intel or mpich")
    return chosen


def launch_binary(library: Library, folder: Path) -> list[str]:
    """How to start a binary that asks for libmpi.so.12, which Debian's MPICH names otherwise."""
    if library.name != "mpich":
        return library.launch
    found = Path(run(["gcc", "-print-file-name=libmpich.so.12"]).strip())
    (folder / "libmpi.so.12").symlink_to(found.resolve(strict=True))
    return [
        *library.launch,
        *["env", f"LD_PRELOAD={folder}/libmpi.so.12", f"LD_LIBRARY_PATH={folder}"],
    ]


def install_checkout() -> Path:
    prefix = HERE.parents[1] / "target/race"
    print(f"Building rmpi into {prefix}", file=sys.stderr)
    run(["make", "-C", str(HERE.parents[1]), "install", f"PREFIX={prefix}"], seconds=1800)
    return prefix


def built_with(prefix: Path) -> list[str]:
    return ["gcc", f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]


def intel_mpiexec(fabrics: str) -> list[str]:
    paths = [
        f"I_MPI_ROOT={INTEL}",
        f"PATH={INTEL}/bin:/usr/bin:/bin",
        f"LD_LIBRARY_PATH={INTEL}/lib",
    ]
    return ["env", *paths, *f"I_MPI_FABRICS={fabrics}".split(), f"{INTEL}/bin/mpiexec"]


def ob1(btl: str) -> list[str]:
    return [*OPEN_MPI, *f"--mca pml ob1 --mca btl self,{btl}".split()]


def on_this_host(link: str, ranks: int, rmpi: Path) -> list[Library]:
    """Each library with the settings that keep it on `link` and on this machine's loopback."""
    tcp = link == "tcp"
    fits = ranks <= len(os.sched_getaffinity(0))

    def open_mpi(memory: str) -> list[str]:
        return ob1("tcp --mca btl_tcp_if_include lo" if tcp else memory)

    ucx = ["env", "UCX_NET_DEVICES=lo", "UCX_TLS=self," + ("tcp" if tcp else "sm")]
    any_ucx = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
    fabrics = "ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo I_MPI_COLL_INTRANODE=pt2pt" if tcp else "shm"
    loopback = ["-hosts", "127.0.0.1"]
    binding = ["-bind-to", "core"] if fits else []
    return [
        Library("ompi4", ["mpicc.openmpi"], ["mpirun.openmpi", *open_mpi("vader")]),
        Library("ompi5", built_with(OMPI5), [f"{OMPI5}/bin/mpiexec", *open_mpi("sm")]),
        Library(
            "ompi5-ucx",
            built_with(OMPI5),
            [*ucx, f"{OMPI5}/bin/mpiexec", *OPEN_MPI, *any_ucx.split()],
        ),
        # Debian's MPICH: conda-forge's build of 5.0 is seven times slower on small messages.
        Library(
            "mpich",
            ["mpicc.mpich"],
            [*ucx, f"MPIR_CVAR_NOLOCAL={int(tcp)}", "mpiexec.mpich", *loopback, *binding],
        ),
        Library("intel", built_with(INTEL), [*intel_mpiexec(fabrics), *loopback]),
        Library("rmpi", built_with(rmpi), [f"{rmpi}/bin/rmpirun", *open_mpi("sm")]),
    ]


def between_hosts(link: str, hosts: str, rmpi: Path) -> list[Library]:
    """Each library with ranks dealt round the hosts, and with `link` demanded between them."""
    tcp = link == "tcp"
    placed = ["--host", hosts, "--map-by", "node"]
    dealt = ["-hosts", hosts, "-ppn", "1"]
    btl = "tcp" if tcp else "openib"
    ucx = "UCX_TLS=self,sm," + ("tcp" if tcp else "ib")
    infiniband = [] if tcp else ["--mca", "btl_openib_allow_ib", "1"]
    any_ucx = (
        f"-x {ucx} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
    )
    # With no provider named, Intel MPI takes the fastest that the hardware offers.
    fabrics = "shm:ofi FI_PROVIDER=tcp" if tcp else "shm:ofi FI_PROVIDER=^tcp"
    return [
        Library(
            "ompi4",
            ["mpicc.openmpi"],
            ["mpirun.openmpi", *ob1(f"vader,{btl}"), *infiniband, *placed],
        ),
        Library(
            "ompi5-ucx",
            built_with(OMPI5),
            [f"{OMPI5}/bin/mpiexec", *OPEN_MPI, *any_ucx.split(), *placed],
        ),
        Library(
            "mpich", ["mpicc.mpich"], ["env", ucx, "mpiexec.mpich", *dealt, "-bind-to", "core"]
        ),
        Library("intel", built_with(INTEL), [*intel_mpiexec(fabrics), *dealt]),
        Library("rmpi", built_with(rmpi), [f"{rmpi}/bin/rmpirun", *ob1(f"sm,{btl}"), *placed]),
    ]


def run(command: list[str], seconds: int = 120, folder: Path | None = None) -> str:
    limited = ["timeout", "-k", "5", str(seconds), *command]
    done = subprocess.run(
        limited, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RunError(f"exit {done.returncode} from {' '.join(command)}\n{done.stderr}")
    return done.stdout


def print_row(label: str, cells: list[str]) -> None:
    print(f"{label:20}", *(f"{cell:>12}" for cell in cells))


def print_times(label: str, times: dict[str, list[float]]) -> float:
    """Prints each library's median and rmpi's over the fastest peer's, and returns that ratio."""
    medians = {name: statistics.median(turns) for name, turns in times.items()}
    ratio = medians["rmpi"] / min(value for name, value in medians.items() if name != "rmpi")
    print_row(label, [*(f"{value:.3f}" for value in medians.values()), f"{ratio:.2f}"])
    return ratio


def print_summary(ratios: dict[str, float], libraries: int) -> None:
    worst = max(ratios, key=lambda case: ratios[case])
    blanks = [""] * libraries
    print_row("geometric mean", [*blanks, f"{statistics.geometric_mean(ratios.values()):.2f}"])
    print_row("worst", [*blanks, f"{ratios[worst]:.2f}", f"({worst})"])
