"""Leaves out one of PostgreSQL's syncs at a time, and prints which scenario catches that."""

import argparse
import fnmatch
import json
import re
import sys
import tomllib
from pathlib import Path

import mutant_tree
from runs import Entry, Runner, print_table

CAUGHT_SHARE_MIN = 0.9
REASONS = Path(__file__).with_name("mutant-reasons.toml")
POSIX = "volumes.data={fs: posix, fsync_saves_name: true}"
IN_RECOVERY = "faults=[crash_in_recovery]"
# Each trial is a scenario with further settings. A mutant gets the first ones that reach it.
TRIALS: dict[str, list[str]] = {
    "postgres-ddl": [],
    "postgres-pressure": [],
    "postgres-minimal": [],
    "postgres-2pc": [],
    "postgres-archive": ["volumes.archive={fs: posix, fsync_saves_name: true}"],
    "postgres-standby": ["volumes.standby={fs: posix, fsync_saves_name: true}"],
    "postgres-basebackup": ["volumes.backup={fs: posix, fsync_saves_name: true}"],
    "postgres-sql": [],
    "postgres-ddl, crashed in recovery": [IN_RECOVERY],
}


class Tester:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.bindir, self.names = mutant_tree.build(arguments.source, arguments.build)
        self.runner = Runner(arguments.crashfarm, arguments.out, "mutants")

    def run(self, trial: str, number: int, sets: list[str], *flags: str) -> Entry:
        scenario, label = trial.partition(",")[0], re.sub(r"\W+", "-", f"{number} {trial}")
        own = [f"target.postgres.bindir={self.bindir}", f"env.CRASHFARM_MUTANT={number}"]
        flags = (f"--seed={self.arguments.seed}", "--fail-fast", "--shrink=0s", *flags)
        return self.runner.run(f"mutant{label}", scenario, *flags, sets=[POSIX, *own, *sets])[0]

    def reached_by(self, trial: str) -> set[int]:
        """The run's `check` lists the places reached, and fails so that the run quotes the list."""
        listing = f"echo reached $(ls {mutant_tree.REACHED}* | cut -d - -f 2) end; false"
        if IN_RECOVERY in TRIALS[trial]:
            listing = (
                f"psql -Atc 'SELECT pg_last_wal_replay_lsn()' | grep -q . || exit 0; {listing}"
            )
        sets = [*TRIALS[trial], f"target.postgres.check={listing}", "crash.states=1"]
        entry = self.run(trial, -1, sets)
        found = re.search(r"reached ([\d ]+) end", json.dumps(entry))
        if not found:
            sys.exit(f"{trial} does not run on this build: {entry['reasons']}")
        return set(map(int, found[1].split()))

    def catch(self, number: int, trials: list[str]) -> str | None:
        for trial in trials:
            entry = self.run(trial, number, TRIALS[trial])
            if entry["findings"]:
                return f"{trial}: {entry['findings'][0]['kind']}"
            if entry["verdict"] != "pass":
                print(f"{self.names[number]}, {trial}: {entry['reasons']}", file=sys.stderr)
        return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    parser.add_argument("source", type=Path, help="a source tree of PostgreSQL; it is not changed")
    parser.add_argument("--build", type=Path, default=Path("target/mutants"))
    parser.add_argument("--out", type=Path, help="a folder for the results, or one to go on in")
    parser.add_argument("--only", action="append", help="mutants whose names match this glob")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--trials", type=int, default=3, help="the most that a mutant gets")
    parser.add_argument("--all", action="store_true", help="also run those with a stated reason")
    tester = Tester(arguments := parser.parse_args())
    reasons = tomllib.loads(REASONS.read_text())
    reached = {trial: tester.reached_by(trial) for trial in TRIALS}
    rows, caught, missed = [], 0, 0
    for number, name in enumerate(tester.names):
        if not any(fnmatch.fnmatch(name, glob) for glob in arguments.only or ["*"]):
            continue
        matching = (
            it for it in reasons["harmless"] if any(fnmatch.fnmatch(name, g) for g in it["mutants"])
        )
        reason = next((it["why"] for it in matching), None)
        trials = [trial for trial in TRIALS if number in reached[trial]][: arguments.trials]
        catcher = tester.catch(number, trials) if arguments.all or not reason else None
        caught, missed = caught + bool(catcher), missed + (not catcher and not reason)
        fate = "survives" if trials else "no scenario reaches it"
        rows.append([f"`{name}`", catcher or (f"harmless: {reason}" if reason else fate)])
    print_table(["mutant", "caught by"], rows)
    print(f"{len(rows)} mutants; caught {caught} of the {caught + missed} that may lose data")
    return int(caught < CAUGHT_SHARE_MIN * (caught + missed))


if __name__ == "__main__":
    sys.exit(main())
