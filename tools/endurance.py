"""Checks that correct programs show no finding: minidb on ext4, or four of them under posix."""

import argparse
import math
import sys
from pathlib import Path

from runs import Entry, Runner, print_table

BUG_OFF = ["target.minidb.bug=none", "expect=pass"]
SETTINGS = Path(__file__).with_name("minidb-settings.yaml")
POSIX = ["volumes.data.fs=posix"]
# Each run has a recording of its own, and one recording has only so many states.
POSIX_STATES_PER_RUN = 500
REDIS_KNOWN = (
    "known=[{cause: not-atomic, path: /data/appendonlydir/*.incr.aof, rare: true,"
    " why: a second crash can tear the truncation that repairs its log}]"
)
# Each program's scenarios, what it relies on beyond fsync(2), and its share of the states.
# The quicker its recovery, the larger its share.
POSIX_PROGRAMS = {
    "minidb": (["minidb-safe", "minidb-data-full", "minidb-wal-full"], [], 0.7),
    "SQLite": (["sqlite-wal-sync", "sqlite-extra"], [], 0.2),
    "Redis": (["redis-always"], [REDIS_KNOWN], 0.05),
    "PostgreSQL": (["postgres-safe", "postgres-ddl"], ["volumes.data.fsync_saves_name=true"], 0.05),
}


def count_states(entries: list[Entry]) -> int:
    return sum(entry["states_checked"] for entry in entries)


def all_pass(entries: list[Entry]) -> bool:
    """A finding that the scenario lists under `known` is a true one, and does not count."""
    return all(entry["as_expected"] for entry in entries)


def row(name: str, entries: list[Entry]) -> list[object]:
    passed = sum(entry["verdict"] == "pass" for entry in entries)
    known = sum(it["count"] for entry in entries for it in entry["findings"] if it["excused"])
    return [name, f"{passed} of {len(entries)}", f"{count_states(entries):,}", known]


def on_ext4(runner: Runner, flags: list[str]) -> dict[str, list[Entry]]:
    bugs = runner.builtins("minidb-bug-")
    flags = ["--seed", "1", *flags]
    return {
        "each bug's scenario, with the bug off": runner.run(
            "bugs-off", *bugs, *flags, sets=BUG_OFF
        ),
        "settings": runner.run("settings", str(SETTINGS), *flags),
    }


def under_posix(
    runner: Runner, flags: list[str], states: int, only: list[str]
) -> dict[str, list[Entry]]:
    """Goes on with further seeds until each program has had its share, or has failed."""
    groups: dict[str, list[Entry]] = {}
    for program in only:
        scenarios, needs, share = POSIX_PROGRAMS[program]
        entries = groups[program] = []
        wanted = math.ceil(states * share)
        per_run = min(POSIX_STATES_PER_RUN, math.ceil(wanted / len(scenarios)))
        sets, seed = [*POSIX, *needs, f"crash.states={per_run}"], 0
        while count_states(entries) < wanted and all_pass(entries):
            seed += 1
            label = f"{program}-{seed}"
            entries += runner.run(label, *scenarios, "--seed", str(seed), *flags, sets=sets)
    return groups


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    parser.add_argument("--out", type=Path, help="a folder for the results, or one to go on in")
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--posix", type=int, metavar="STATES", help="at least this many in all")
    parser.add_argument("--only", action="append", choices=POSIX_PROGRAMS, help="with --posix")
    parser.add_argument("--set", action="append", default=[], help="as for `crashfarm run`")
    arguments = parser.parse_args()
    runner = Runner(arguments.crashfarm, arguments.out, "endurance")
    flags = ["--jobs", arguments.jobs, *(f"--set={it}" for it in arguments.set)]

    states, only = arguments.posix, arguments.only or list(POSIX_PROGRAMS)
    groups = under_posix(runner, flags, states, only) if states else on_ext4(runner, flags)
    groups["all"] = [entry for entries in groups.values() for entry in entries]
    print_table(
        ["runs", "passed", "states", "with a known finding"],
        [row(*group) for group in groups.items()],
    )
    return int(not all_pass(groups["all"]))


if __name__ == "__main__":
    sys.exit(main())
