"""Seeded command lines in the dialect of each launcher, with the files and variables that they use."""

import random
from dataclasses import dataclass, field

HOSTS = ["h1", "h2", "h3", "h4"]
PROGRAM = "/run/lines/rank"


@dataclass
class Line:
    launcher: str
    words: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    # What the line was drawn to have, by which a listed choice knows it.
    traits: set[str] = field(default_factory=set)


def draw(launcher: str, seed: int) -> Line:
    dice = random.Random(f"{launcher} {seed}")
    line = Line(launcher)
    flags, programs = (open_mpi if launcher.startswith("ompi") else hydra)(dice, line)
    dice.shuffle(flags)
    line.words = [word for flag in flags for word in flag]
    texts = [[*own, PROGRAM, f"p{index}"] for index, own in enumerate(programs)]
    if len(texts) > 1 and launcher != "ompi5" and dice.random() < 0.25:
        joint = " :\n" if launcher.startswith("hydra") else "\n"
        line.files["programs"] = joint.join(" ".join(text) for text in texts) + "\n"
        line.words += ["--app" if launcher == "ompi4" else "-configfile", "programs"]
        line.traits.add("file of programs")
    else:
        line.words += [word for text in texts for word in [":", *text]][1:]
    return line


def shares(dice: random.Random, ranks: int) -> list[int]:
    """The ranks of each of up to three programs."""
    cuts = sorted(dice.sample(range(1, ranks), min(ranks - 1, dice.choice([0, 0, 1, 1, 2]))))
    return [high - low for low, high in zip([0, *cuts], [*cuts, ranks])]


def open_mpi_hosts(dice: random.Random, line: Line) -> tuple[list[list[str]], dict[str, int]]:
    names = dice.sample(HOSTS, dice.randint(1, 3))
    if dice.random() < 0.7:
        names.sort(key=lambda name: name != "h1")
    if "h1" in names[1:]:
        line.traits.add("this host later")
    slots = {name: dice.randint(1, 2) for name in names}
    way = dice.choice(["list", "repeats", "file", "file", "lines", "default", "picked"])
    flag = dice.choice(["-H", "--host", "-host"])
    if way == "list":
        return [[flag, ",".join(f"{name}:{count}" for name, count in slots.items())]], slots
    repeated = [name for name, count in slots.items() for _ in range(count)]
    if way == "repeats":
        return [[flag, ",".join(repeated)]], slots
    if way == "lines":
        line.files["hosts"] = "".join(f"{name}\n" for name in repeated)
        return [["--hostfile", "hosts"]], slots
    forms = ["{} slots={}\n", "{}  slots={} # rack 1\n", "{} slots={} max_slots=9\n"]
    line.files["hosts"] = "".join(dice.choice(forms).format(*it) for it in slots.items())
    if way == "default":
        name = "OMPI_MCA_orte" if line.launcher == "ompi4" else "PRTE_MCA_prte"
        line.variables[f"{name}_default_hostfile"] = "hosts"
        return [], slots
    flags = [[dice.choice(["--hostfile", "-hostfile", "--machinefile", "-machinefile"]), "hosts"]]
    if way == "picked":
        slots = dict.fromkeys(names[: dice.randint(1, len(names))], 1)
        flags.append([flag, ",".join(slots)])
    return flags, slots


def open_mpi(dice: random.Random, line: Line) -> tuple[list[list[str]], list[list[str]]]:
    flags, slots = open_mpi_hosts(dice, line)
    is_4, most = line.launcher == "ompi4", sum(slots.values())
    mapping = dice.choice([
        "", "", "", "--map-by slot", "--map-by node", "-map-by node", "--bynode", "--map-by core",
        "--map-by socket", "--map-by socket:span", "--map-by ppr:1:node", "-npernode 1", "-N 1",
        "--pernode", "--map-by ppr:1:socket", "--map-by node --rank-by slot", "--map-by slot --rank-by node",
        "--mca rmaps_base_mapping_policy node" if is_4 else "--prtemca rmaps_default_mapping_policy node",
        "--map-by node --cpus-per-proc 1" if is_4 else "--map-by node:PE=1",
        "--nolocal" if is_4 else "--map-by slot:NOLOCAL",
    ])
    flags += [f"-{it}".split() for it in f" {mapping}".split(" -")[1:]]
    if "ppr" in mapping or "pernode" in mapping or "-N " in mapping:
        most = len(slots)
    elif "nolocal" in mapping.lower():
        most = max(1, most - slots.get("h1", 0))
    elif "1" not in mapping and dice.random() < 0.25:
        most += 3
        flags.append(["--oversubscribe"])
    if "1" not in mapping and dice.random() < 0.5:
        flags.append(["--bind-to", "none"])
    extras = ["-x A=1", "-x C", "--mca btl self,tcp", "--mca pml ob1", "-q", "--stdin none"]
    flags += [it.split() for it in dice.sample(extras, dice.randint(0, 2))]
    if not any(flag[0] == "-x" for flag in flags) and is_4 and dice.random() < 0.3:
        line.files["tune"] = "-x A=3\n"
        flags.append(dice.choice([["--mca", "mca_base_env_list", "A=2;B=two"], ["--tune", "tune"]]))
        line.traits.add("variables by setting")
    if dice.random() < 0.2:
        return flags, [dice.choice([[], ["-wdir", "sub"]])]
    ranks = dice.randint(max(1, most - 2), most)
    if ranks > sum(slots.values()):
        line.traits.add("oversubscribed")
    programs = [[dice.choice(["-n", "-np", "--np", "-c"]), str(count)] for count in shares(dice, ranks)]
    for index, own in enumerate(programs):
        own += dice.choice([[], [], ["-wdir", "sub"], ["--wd", "/run"]])
        if index and "variables by setting" not in line.traits and dice.random() < 0.3:
            own += ["-x", f"B={index}"]
    return flags, programs


def hydra(dice: random.Random, line: Line) -> tuple[list[list[str]], list[list[str]]]:
    is_intel = line.launcher == "intel"
    names = [dice.choice(HOSTS) for _ in range(dice.randint(1, 4))]
    counted = dice.random() < 0.5
    items = [f"{name}:{dice.randint(1, 3)}" if counted else name for name in names]
    way = dice.choice(["-hosts", "-hosts", "-f", "-f", "-hostfile", "-machinefile", "variable", "none"])
    flags = []
    if way == "-hosts":
        flags.append([way, ",".join(items)])
    elif way != "none":
        # MPICH 5 refuses a comment after a host.
        ends = ["\n", "\n" if line.launcher == "hydra5" else " # rack 1\n"]
        line.files["hosts"] = "".join(item + dice.choice(ends) for item in items)
        if way == "variable":
            line.variables["I_MPI_HYDRA_HOST_FILE" if is_intel else "HYDRA_HOST_FILE"] = "hosts"
        else:
            flags.append([way, "hosts"])
    if dice.random() < 0.4:
        count = str(dice.randint(1, 3))
        flag = dice.choice(["-ppn", "-perhost", "-grr", "-rr", "variable"] if is_intel else ["-ppn"])
        if flag == "variable":
            line.variables["I_MPI_PERHOST"] = count
        else:
            flags.append([flag] if flag == "-rr" else [flag, count])
    extras = ["-genv A 1", "-genv B=two", "-genvall", "-genvnone", "-genvlist C", "-launcher ssh", "-bootstrap ssh"]
    if is_intel:
        extras += ["-genvexcl C", "-gwdir /run", "-genv I_MPI_PIN_DOMAIN auto", "-s all"]
        # As after `module load`. Without it, only Intel's own flags tell the line from Hydra's.
        if dice.random() < 0.8:
            line.variables["I_MPI_ROOT"] = "{root}"
    else:
        extras += ["-bind-to core", "-bind-to none", "-map-by socket", "-usize 20", "-disable-x"]
    flags += [it.split() for it in dice.sample(extras, dice.randint(0, 2))]
    if dice.random() < 0.15:
        return flags, [[]]
    programs = [[dice.choice(["-n", "-np"]), str(count)] for count in shares(dice, dice.randint(1, 9))]
    for index, own in enumerate(programs):
        own += dice.choice([[], [], ["-wdir", "sub"], ["-env", "A", f"own{index}"], ["-envnone"], ["-envlist", "C"]])
        if is_intel and way == "none" and not flags:
            own += ["-host", dice.choice(HOSTS)]
    return flags, programs
