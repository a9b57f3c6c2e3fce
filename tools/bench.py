"""Times whole runs in alternating rounds, and prints the ratios of their medians."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench_ways import Cost, by_command, by_crashfarm, on_host
from runs import print_table

# Every cold state takes a boot, and they all take about as long.
COLD_STATES = 8
LARGE_TREE_FILES = 10_000
FILE_KIB = 40
# What the commands on the host do too: small values, and one recovery a state.
PLAIN = ["workload.requests.value_size=16", "crash.write_after=false", "crash.during_setup=false"]

Ways = dict[str, Callable[[], Cost]]
Rounds = dict[str, list[Cost]]


class Store(NamedTuple):
    name: str
    scenario: str
    posix: list[str]
    """The settings that put it on posix volumes."""
    commands: str
    """A scenario for it that has only shell commands."""
    command_sets: list[str]
    tree_files: tuple[int, int]
    """How many files to add to that one's starting tree: as a base, and for ten times the size."""


def stores() -> dict[str, Store]:
    posix = ["volumes.data.fs=posix"]
    saves_names = [*posix, "volumes.data.fsync_saves_name=true"]
    home = max(Path("/usr/lib/postgresql").iterdir(), key=lambda it: int(it.name))
    folders = [home / "bin", home / "lib/plpgsql.so", home / "lib/dict_snowball.so"]
    folders += [Path("/usr/share/postgresql"), Path("/usr/share/zoneinfo")]
    files = ", ".join(f"{folder}: {folder}" for folder in folders)
    installed = [f"guest.files={{{files}}}", f"env.PATH={home}/bin:/usr/bin:/bin:/.crashfarm/bin"]
    commands = str(Path(__file__).with_name("bench-postgres.yaml"))
    return {
        "sqlite": Store("SQLite", "sqlite-wal-sync", posix, "sqlite-wal-sync", [], (100, 1000)),
        "postgres": Store(
            "PostgreSQL", "postgres-safe", saves_names, commands, installed, (0, 9000)
        ),
    }


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.ratios: list[list[str]] = []
        self.steps: list[list[str]] = []

    def run(self, scenario: str, sets: list[str], *flags: str, jobs: int = 1) -> Cost:
        states = COLD_STATES if "--cold" in flags else self.arguments.states
        arguments = [scenario, f"--jobs={jobs}", *flags]
        return by_crashfarm(self.arguments.crashfarm, arguments, [*sets, f"crash.states={states}"])

    def take_turns(self, ways: Ways) -> Rounds:
        rounds: Rounds = {name: [] for name in ways}
        for _ in range(self.arguments.rounds):
            for name, way in ways.items():
                rounds[name].append(cost := way())
                print(f"{name}: {cost.check:.1f} ms, {cost.total:.1f} in all", file=sys.stderr)
        return rounds

    def ratio(self, name: str, over: list[Cost], under: list[Cost], part: str = "check") -> None:
        a, b = (statistics.median(getattr(it, part) for it in side) for side in (over, under))
        self.ratios.append([name, f"{a / b:.2f}", f"{a:.1f} / {b:.1f} ms"])

    def machines(self, store: Store) -> None:
        """A built-in scenario with its defaults, on each kind of machine."""
        name, scenario = store.name, store.scenario
        rounds = self.take_turns(
            {
                "posix": lambda: self.run(scenario, store.posix),
                "posix, two workers": lambda: self.run(scenario, store.posix, jobs=2),
                "ext4": lambda: self.run(scenario, []),
                "ext4, `--machine vm`": lambda: self.run(scenario, [], "--machine=vm"),
                "ext4, `--cold`": lambda: self.run(scenario, [], "--cold"),
            }
        )
        posix, two, ext4, vm, cold = rounds.values()
        self.ratio(f"{name}: posix, times as fast as `--machine vm` on ext4", vm, posix)
        self.ratio(f"{name}: ext4, times as fast as `--machine vm`", vm, ext4)
        self.ratio(f"{name}: ext4, times as fast as `--cold`", cold, ext4)
        self.ratio(f"{name}: posix, two workers, times as fast as one", posix, two)
        for way, costs in rounds.items():
            medians = (
                f"{it['name']} {it['median'] / 1000:.1f}" for it in costs[-1].detail["steps"]
            )
            self.steps.append([f"{name}, {way}", "; ".join(medians)])

    def others(self, store: Store) -> None:
        """The same commands under crashfarm, under LazyFS and with neither."""
        name, lazyfs, states = store.name, self.arguments.lazyfs, self.arguments.states
        sets = [*store.posix, *store.command_sets, *PLAIN]
        commands = {
            it["role"]: it["text"] for it in self.run(store.commands, sets).detail["commands"]
        }

        def with_tree(files: int) -> Cost:
            more = f"head -c {files * FILE_KIB}k /dev/urandom | split -b {FILE_KIB}k -a 4 - /data/more/"
            setup = f"{commands['setup']}\nmkdir /data/more; {more}"
            quoted = "'" + setup.replace("'", "''").replace("\n", "\n\n ") + "'"
            own = ["guest.programs=[split, sqlite3]", f"target.command.setup={quoted}"]
            return self.run(store.commands, [*sets, *own])

        ways: Ways = {
            "crashfarm": lambda: self.run(store.commands, sets),
            "bare": lambda: on_host(commands, states),
            "small tree": lambda: with_tree(store.tree_files[0]),
            "large tree": lambda: with_tree(store.tree_files[1]),
        }
        if lazyfs:
            ways["LazyFS"] = lambda: on_host(commands, states, lazyfs)
        ours, bare, small, large, *theirs = self.take_turns(ways).values()
        self.ratio(
            f"{name}: a posix state, against bare recovery and check", ours, bare, "recovered"
        )
        for costs in theirs:
            self.ratio(f"{name}: posix, times as fast as LazyFS", costs, ours, "total")
        self.ratio(f"{name}: a posix state, with a starting tree ten times as large", large, small)

    def check(self) -> None:
        """`crashfarm check -- sed -i`, against a boot and against a copy of its folder."""
        sed = [self.arguments.crashfarm, "check", "--", "sed", "-i", "s/old/new/", "conf"]
        with tempfile.TemporaryDirectory() as name:
            small, large = Path(name, "small"), Path(name, "large")
            for folder, files in [(small, 0), (large, LARGE_TREE_FILES)]:
                folder.mkdir()
                for number in range(files):
                    (folder / str(number % 100)).mkdir(exist_ok=True)
                    (folder / str(number % 100) / str(number)).write_bytes(b"x" * 4096)
                (folder / "conf").write_text("old\n")

            def copy() -> Cost:
                with tempfile.TemporaryDirectory() as to:
                    return by_command(["cp", "-a", ".", to], large, 0)

            alone, among, copies, cold = self.take_turns(
                {
                    "check": lambda: by_command(sed, small, 1),
                    "check in a large folder": lambda: by_command(sed, large, 1),
                    "copy": copy,
                    "boot": lambda: self.run("sqlite-wal-sync", [], "--cold"),
                }
            ).values()
        boots = [it._replace(check=it.detail["steps"][0]["median"] / 1000) for it in cold]
        added = [a._replace(check=a.check - b.check) for a, b in zip(among, alone, strict=True)]
        self.ratio("`check -- sed -i`, against a guest's boot", alone, boots)
        self.ratio(
            f"what {LARGE_TREE_FILES:,} other files add to it, against `cp -a`", added, copies
        )


def main() -> None:
    known = stores()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--only", action="append", choices=[*known, "check"])
    parser.add_argument("--lazyfs", help="its binary, to compare with")
    parser.add_argument("--states", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-guests", action="store_true", help="leave out the stores on ext4")
    bench = Bench(arguments := parser.parse_args())
    for part in arguments.only or [*known, "check"]:
        if part == "check":
            bench.check()
            continue
        bench.others(known[part])
        if not arguments.no_guests:
            bench.machines(known[part])
    print_table(["comparison", "ratio", "from"], bench.ratios)
    print_table(["run", "median ms of each step of a state"], bench.steps)


if __name__ == "__main__":
    main()
