"""The MPI libraries that the scripts here compare, and how each one is built against and started."""

import argparse
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "ci/suites"))
import lab

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/rmpi/peers"))
INTEL = PEERS / "impi"
OMPI5 = PEERS / "ompi5"
OPEN_MPI = ["--allow-run-as-root", "--oversubscribe"]
PEER_NAMES = ("ompi4", "ompi5", "ompi5-ucx", "mpich", "intel")
OURS = ("baseline", "rmpi")


class RunError(Exception):
    """A command could not be run, or ended badly."""


@dataclass
class Library:
    name: str
    compile: list[str]
    launch: list[str]

    def build(self, program: str, folder: Path) -> Path:
        """Compiles one of the C programs here into `folder`."""
        compiler, *flags = self.compile
        built = folder / f"{program}-{self.name}"
        run([compiler, "-O2", "-pthread", str(HERE / f"{program}.c"), "-o", str(built), *flags])
        return built


def add_choice_of_libraries(parser: argparse.ArgumentParser, baseline: bool) -> None:
    parser.add_argument(
        "--rmpi", type=Path, help="prefix that rmpi is installed in (default: build this checkout)"
    )
    parser.add_argument(
        "--skip", default="", help="peers to leave out, separated by commas, or all"
    )
    parser.set_defaults(baseline=None)
    if baseline:
        parser.add_argument("--baseline", type=Path, help="another rmpi's prefix, to compare with")


def add_arguments(parser: argparse.ArgumentParser, baseline: bool = False) -> None:
    add_choice_of_libraries(parser, baseline)
    parser.add_argument(
        "--link",
        choices=["shm", "tcp", "verbs", "card", "hosts"],
        help="default: shm, or verbs with --hosts. card is the lab's model of an InfiniBand card, "
        "and hosts is TCP between two of the lab's hosts; both need root",
    )
    parser.add_argument(
        "--hosts", help="as in a,b: hosts that share this folder, the prefix and $PEERS"
    )
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--turns", type=positive, default=5)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def choose(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Library]:
    """The peers asked for, any baseline, then rmpi. Fills in the defaults of --link and --rmpi.

    For a link of the lab, the script starts again there.
    """
    args.link = args.link or ("verbs" if args.hosts else "shm")
    if args.link not in (("verbs", "tcp") if args.hosts else ("shm", "tcp", "card", "hosts")):
        parser.error("--link verbs needs --hosts, which goes only with that and --link tcp")
    if args.skip != "all" and not (INTEL.is_dir() and OMPI5.is_dir()):
        parser.error(f"the peers are not in {PEERS}: run {HERE}/peers first")
    args.rmpi = args.rmpi.resolve() if args.rmpi else install_checkout()
    for prefix in filter(None, [args.rmpi, args.baseline]):
        if not (prefix / "bin/rmpirun").exists():
            parser.error(f"{prefix} has no bin/rmpirun: run make install PREFIX={prefix}")
    if args.link in ("card", "hosts"):
        others = [] if args.skip == "all" else [OMPI5 / "lib/libibverbs.so.1"]
        lab.enter(args.link == "card", others, ["--rmpi", str(args.rmpi)])

    *peers, rmpi = on_link(args, args.rmpi)
    ours = [rmpi]
    if args.baseline:
        ours.insert(0, replace(on_link(args, args.baseline.resolve())[-1], name="baseline"))
    skipped = set(filter(None, args.skip.split(",")))
    if unknown := skipped - {"all", *PEER_NAMES}:
        parser.error(f"--skip takes all, or some of {', '.join(PEER_NAMES)}; not {min(unknown)}")
    return [peer for peer in peers if not skipped & {peer.name, "all"}] + ours


def on_link(args: argparse.Namespace, rmpi: Path) -> list[Library]:
    """Every peer that can use the link, then rmpi, each ready for a program's name."""
    wrapper = []
    if args.link in ("card", "hosts"):
        found = between_hosts(args.link, lab.HOSTS, rmpi)
        cores = sorted(os.sched_getaffinity(0))
        wrapper = [str(HERE / "own-core"), str(cores[0]), str(cores[-1])]
        if args.ranks > 2:
            # Ranks share their host's core. Open MPI yields it when told to, and MPICH never.
            found = [it for it in found if it.name not in ("mpich", "intel")]
            wrapper = ["env", "OMPI_MCA_mpi_yield_when_idle=1", *wrapper]
    elif args.hosts:
        found = between_hosts(args.link, args.hosts, rmpi)
    else:
        found = on_this_host(args.link, args.ranks, rmpi)
    return [replace(it, launch=[*it.launch, "-n", str(args.ranks), *wrapper]) for it in found]


def choose_with_mpich_abi(
    parser: argparse.ArgumentParser, args: argparse.Namespace
) -> list[Library]:
    """Those of `choose` that can run one and the same binary. Open MPI has another ABI."""
    chosen = [library for library in choose(parser, args) if not library.name.startswith("ompi")]
    if len(chosen) < 2:
        parser.error("--skip must leave intel or mpich")
    return chosen


def launch_binary(library: Library, folder: Path, preloaded: Sequence[Path] = ()) -> list[str]:
    """How to start a binary of this library's ABI on it, whichever library the binary would find."""
    loaded, settings = list(preloaded), []
    if library.name == "mpich":
        # Binaries ask for libmpi.so.12, which Debian names otherwise.
        found = Path(run(["gcc", "-print-file-name=libmpich.so.12"]).strip())
        (folder / "libmpi.so.12").symlink_to(found.resolve(strict=True))
        loaded.append(folder / "libmpi.so.12")
        settings.append(f"LD_LIBRARY_PATH={folder}")
    elif library.name == "intel":
        loaded.append(INTEL / "lib/libmpi.so.12")
    elif library.name.startswith("ompi5"):
        loaded.append(OMPI5 / "lib/libmpi.so.40")
    return [*library.launch, "env", f"LD_PRELOAD={':'.join(map(str, loaded))}", *settings]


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
    tcp = link in ("tcp", "hosts")
    placed = ["--host", hosts, "--map-by", "node"]
    dealt = ["-hosts", hosts, "-ppn", "1"]
    btl = "tcp" if tcp else "openib"
    # UCX would see that the lab's hosts are one machine, and join them by shared memory.
    lanes = {"tcp": "sm,tcp", "verbs": "sm,ib", "hosts": "tcp", "card": "rc_v"}
    ucx = f"UCX_TLS=self,{lanes[link]}"
    # Debian switches off the one part of Open MPI 4 that has windows over TCP.
    extra = ["--mca", "osc", "pt2pt"] if tcp else ["--mca", "btl_openib_allow_ib", "1"]
    any_ucx = (
        f"-x {ucx} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
    )
    # With no provider named, Intel MPI takes the fastest that the hardware offers.
    fabrics = "shm:ofi FI_PROVIDER=tcp" if tcp else "shm:ofi FI_PROVIDER=^tcp"
    intel = Library("intel", built_with(INTEL), [*intel_mpiexec(fabrics), *dealt])
    return [
        Library(
            "ompi4",
            ["mpicc.openmpi"],
            ["mpirun.openmpi", *ob1(f"vader,{btl}"), *extra, *placed],
        ),
        Library(
            "ompi5-ucx",
            built_with(OMPI5),
            [f"{OMPI5}/bin/mpiexec", *OPEN_MPI, *any_ucx.split(), *placed],
        ),
        Library(
            "mpich", ["mpicc.mpich"], ["env", ucx, "mpiexec.mpich", *dealt, "-bind-to", "core"]
        ),
        # Intel MPI's verbs provider needs RDMA CM, which the model lacks.
        *([] if link == "card" else [intel]),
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
    print(f"{label:22}", *(f"{cell:>12}" for cell in cells), flush=True)


def rivals(names: Collection[str]) -> dict[str, list[str]]:
    """For each column of ratios, the libraries whose best figure rmpi's is divided by."""
    columns = {
        "ratio": [name for name in names if name not in OURS],
        "to baseline": [name for name in names if name == "baseline"],
    }
    return {title: others for title, others in columns.items() if others}


def print_titles(label: str, names: Collection[str]) -> None:
    print_row(label, [*names, *rivals(names)])


def print_times(
    label: str, times: dict[str, list[float]], note: str = "", decimals: int = 3
) -> list[float]:
    """Prints each library's median, then rmpi's over its rivals', and returns those ratios."""
    medians = {name: statistics.median(turns) for name, turns in times.items()}
    ratios = [
        medians["rmpi"] / min(medians[name] for name in others) for others in rivals(times).values()
    ]
    cells = [f"{value:.{decimals}f}" for value in medians.values()]
    print_row(label, [*cells, *(f"{ratio:.2f}" for ratio in ratios), *filter(None, [note])])
    return ratios


def print_summary(rows: list[tuple[str, list[float]]], libraries: int) -> None:
    """The mean and the worst of each column of ratios. Rows of one case share its weight."""
    cases = [case for case, _ in rows]
    columns = list(zip(*(ratios for _, ratios in rows), strict=True))
    if not columns:
        return
    weights = [1 / cases.count(case) for case in cases]
    means = [math.exp(statistics.fmean(map(math.log, column), weights)) for column in columns]
    worst = [max(zip(column, cases, strict=True)) for column in columns]
    blanks = [""] * libraries
    print_row("geometric mean", [*blanks, *(f"{mean:.2f}" for mean in means)])
    names = f"({', '.join(case for _, case in worst)})"
    print_row("worst", [*blanks, *(f"{ratio:.2f}" for ratio, _ in worst), names])
