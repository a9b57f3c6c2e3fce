"""Times whole runs in alternating rounds, and prints the ratios of their medians."""

import argparse
import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench_host import KEYS
from bench_ways import Cost, Ran, by_command, by_crashfarm, on_cores, on_host, whole
from runs import print_table

INPUTS = Path(__file__).with_name("bench")
CLASSES = Path(__file__).parent.parent / "target/bench"
# Every cold state takes a boot, and they all take about as long.
COLD_STATES = 8
GUEST_STATES = 100
POSIX = ["volumes.data.fs=posix"]
VALUE_BYTES = 16
# With smaller ones, a log has too few crash states to fill a run.
LOG_VALUE_BYTES = 2000
SMALL = [f"workload.requests.value_size={VALUE_BYTES}", f"workload.requests.ops={KEYS}"]
# What the commands on the host do too: small values, and one recovery a state.
PLAIN = [*SMALL, "crash.write_after=false", "crash.during_setup=false"]
REOPENED: dict[str, list[str]] = {", `close` and `open`": []}
ONE_START = "LazyFS with one start a cycle"
UNMODIFIED = ["workload.requests.close=null", "workload.requests.open=null"]

Ways = dict[str, Callable[[], Cost]]
Rounds = dict[str, list[Cost]]


def postgres_settings() -> list[str]:
    home = max(Path("/usr/lib/postgresql").iterdir(), key=lambda it: int(it.name))
    folders = [home / "bin", home / "lib/plpgsql.so", home / "lib/dict_snowball.so"]
    folders += [Path("/usr/share/postgresql"), Path("/usr/share/zoneinfo")]
    files = ", ".join(f"{folder}: {folder}" for folder in folders)
    installed = [f"guest.files={{{files}}}", f"env.PATH={home}/bin:/usr/bin:/bin:/.crashfarm/bin"]
    return [*POSIX, "volumes.data.fsync_saves_name=true", *installed]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.ratios: list[list[str]] = []

    def ran(self, scenario: str, sets: list[str], *flags: str, jobs: int = 1) -> Ran:
        # A guest mounts the next state while the sandbox recovers this one.
        has_guest = scenario.startswith("sqlite-") and POSIX[0] not in sets
        with on_cores(jobs + has_guest):
            arguments = [scenario, f"--jobs={jobs}", *flags]
            return by_crashfarm(self.arguments.crashfarm, arguments, sets)

    def timed(self, scenario: str, sets: list[str], *flags: str, jobs: int = 1) -> Cost:
        """Checks states for a fixed time."""
        limit = ["crash.states=null", f"crash.budget={self.arguments.seconds}s"]
        return self.ran(scenario, [*sets, *limit], *flags, jobs=jobs).cost()

    def counted(self, scenario: str, sets: list[str], states: int, *flags: str) -> Cost:
        return self.ran(scenario, [*sets, f"crash.states={states}"], *flags).cost()

    def take_turns(self, ways: Ways) -> Rounds:
        rounds: Rounds = {name: [] for name in ways}
        for _ in range(self.arguments.rounds):
            for name, way in ways.items():
                rounds[name].append(cost := way())
                print(f"{name}: {cost.check:.1f} ms, {cost.total:.1f} in all", file=sys.stderr)
        return rounds

    def ratio(self, name: str, over: list[Cost], under: list[Cost], *parts: str) -> None:
        """`parts` name what is taken of both sides, or of each."""
        sides = zip((over, under), (parts or ("check",)) * 2, strict=False)
        a, b = (statistics.median(getattr(it, part) for it in side) for side, part in sides)
        self.ratios.append([name, f"{a / b:.2f}", f"{a:.1f} / {b:.1f} ms"])

    def against_host(
        self,
        name: str,
        scenario: str,
        variants: dict[str, list[str]],
        value_bytes: int = VALUE_BYTES,
        **more: Callable[[], Cost],
    ) -> Rounds:
        """The same commands under crashfarm, in each variant, and under LazyFS."""
        sets = [*next(iter(variants.values())), *PLAIN, "crash.states=1"]
        commands = {
            role: text.replace("/app/classes", str(CLASSES)).replace("/app/", f"{INPUTS}/")
            for role, text in self.ran(scenario, sets).commands().items()
        }
        commands["value bytes"] = str(value_bytes)
        plain = [*PLAIN, f"workload.requests.value_size={value_bytes}"]
        ways: Ways = {
            how: partial(self.timed, scenario, [*sets, *plain]) for how, sets in variants.items()
        }
        if "fresh" in more:
            ways["bare"] = lambda: on_host(commands, KEYS)
        if lazyfs := self.arguments.lazyfs:
            ways["LazyFS"] = lambda: on_host(commands, KEYS, lazyfs)
            if "get: " in commands["its input"]:
                ways[ONE_START] = lambda: on_host(commands, KEYS, lazyfs, "--one-start")
        rounds = self.take_turns(ways | more)
        for how, theirs in itertools.product(variants, ["LazyFS", ONE_START]):
            if theirs in rounds:
                title = f"{name}{how}: times as fast as {theirs}"
                self.ratio(title, rounds[theirs], rounds[how], "total")
        if "fresh" in more:
            self.ratio(
                f"{name}: a fresh process, against bare", rounds["fresh"], rounds["bare"], "plain"
            )
        return rounds

    def writes(self, name: str, costs: list[Cost]) -> None:
        name = f"{name}: a state with writes after its recovery, against a plain one"
        self.ratio(name, costs, costs, "with_writes", "plain")

    def python(self) -> None:
        scenario = str(INPUTS / "python.yaml")
        rounds = self.against_host(
            "Python",
            scenario,
            REOPENED | {", unmodified": UNMODIFIED},
            fresh=lambda: self.timed(scenario, PLAIN, "--fresh"),
            reopened=lambda: self.counted(scenario, SMALL, 200),
            unmodified=lambda: self.counted(scenario, [*SMALL, *UNMODIFIED], 200),
        )
        self.writes("Python, `close` and `open`", rounds["reopened"])
        self.writes("Python, unmodified", rounds["unmodified"])

    def node(self) -> None:
        self.against_host("Node", str(INPUTS / "node.yaml"), REOPENED, LOG_VALUE_BYTES)

    def java(self) -> None:
        self.against_host("Java", str(INPUTS / "java.yaml"), REOPENED, LOG_VALUE_BYTES)

    def store(self, name: str, scenario: str, sets: list[str]) -> None:
        rounds = self.against_host(
            name,
            scenario,
            {"": sets},
            fresh=lambda: self.timed(scenario, [*sets, *PLAIN], "--fresh"),
            two=lambda: self.timed(scenario, [*sets, *PLAIN], jobs=2),
            writes=lambda: self.counted(scenario, [*sets, *SMALL], 50),
        )
        self.writes(name, rounds["writes"])
        self.ratio(f"{name}: two workers, times as fast as one", rounds[""], rounds["two"])

    def sqlite(self) -> None:
        self.store("`sqlite3`", "sqlite-wal-sync", POSIX)

    def postgres(self) -> None:
        self.store("PostgreSQL", str(INPUTS / "postgres.yaml"), postgres_settings())

    def causes(self) -> None:
        for model, sets in [("posix", POSIX), ("ext4", [])]:
            runs = [self.ran("sqlite-default", sets) for _ in range(self.arguments.rounds)]
            self.ratio(
                f"{model}: the search for a cause, against the checking of states",
                [whole(it.search) for it in runs],
                [whole(1000 * it.entry["seconds"]["check"]) for it in runs],
            )

    def machines(self) -> None:
        """A built-in scenario with its defaults, on each kind of machine."""
        run = partial(self.counted, "sqlite-wal-sync")
        posix, ext4, vm, cold = self.take_turns(
            {
                "posix": lambda: run(POSIX, GUEST_STATES),
                "ext4": lambda: run([], GUEST_STATES),
                "ext4, `--machine vm`": lambda: run([], GUEST_STATES, "--machine=vm"),
                "ext4, `--cold`": lambda: run([], COLD_STATES, "--cold"),
            }
        ).values()
        self.ratio("`sqlite3`: posix, times as fast as `--machine vm` on ext4", vm, posix)
        self.ratio("`sqlite3`: ext4, times as fast as `--machine vm`", vm, ext4)
        self.ratio("`sqlite3`: ext4, times as fast as `--cold`", cold, ext4)

    def command(self, what: str, size: int, *flags: str, is_checked: bool = True) -> Cost:
        """One of the commands of command.py, in a new folder."""
        program = [sys.executable, str(INPUTS / "command.py"), what, str(size)]
        check = [self.arguments.crashfarm, "check", "--seed=1", "--jobs=1", *flags, "--"]
        with tempfile.TemporaryDirectory() as folder:
            by_command([*program, "--prepare"], Path(folder))
            return by_command([*check, *program] if is_checked else program, Path(folder))

    def scaling(self) -> None:
        def states(count: int) -> Cost:
            sets = [*PLAIN, f"crash.states={count}"]
            return whole(
                1000 * self.ran(str(INPUTS / "python.yaml"), sets).entry["seconds"]["total"]
            )

        verify = "--verify=cat */* > /dev/null; test -s file"
        sized: dict[str, tuple[Callable[[int], Cost], int]] = {
            "changed files": (lambda size: self.command("files", size, "--states=20"), 1000),
            "files under `--verify`": (lambda size: self.command("among", size, verify), 1000),
            "MiB": (lambda size: self.command("bytes", size), 102),
            "calls": (lambda size: self.command("calls", size), 10_000),
            "states": (states, 100),
        }
        for name, (way, size) in sized.items():
            ways: Ways = {f"{it:,} {name}": partial(way, it) for it in [size, 10 * size]}
            small, large = self.take_turns(ways).values()
            self.ratio(f"{10 * size:,} {name}, against {size:,}", large, small)
        checked, alone = self.take_turns(
            {
                "check": lambda: self.command("bytes", 1024),
                "alone": lambda: self.command("bytes", 1024, is_checked=False),
            }
        ).values()
        self.ratio(
            "`check` of a rewritten file of 1 GiB, against the command alone", checked, alone
        )


def main() -> None:
    parts = ["python", "node", "java", "sqlite", "postgres", "causes", "scaling", "machines"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--lazyfs", help="its binary, to compare with")
    parser.add_argument("--seconds", type=int, default=15, help="for which a run checks states")
    parser.add_argument("--rounds", type=int, default=3)
    bench = Bench(arguments := parser.parse_args())
    try:
        for part in arguments.only or parts:
            getattr(bench, part)()
    finally:
        print_table(["comparison", "ratio", "from"], bench.ratios)


if __name__ == "__main__":
    main()
