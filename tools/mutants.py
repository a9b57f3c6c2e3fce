"""Leaves out each of PostgreSQL's requests for a sync, and prints which scenario catches that."""

import argparse
import fnmatch
import json
import re
import sys
import tomllib
from pathlib import Path

import mutant_tree
from runs import Entry, Runner, print_table

KNOWN = Path(__file__).with_name("mutants.toml")
SCENARIOS = Path(__file__).parents[1] / "scenarios"
POSIX = "volumes.data={fs: posix, fsync_saves_name: true}"
# What postgres-ddl lists under `known`. Without this, it could pass for a catch.
OWN_BUG = re.compile(r'could not create file "(base|pg_tblspc)/[^"]*": File exists')
# The reasons of an inconclusive run that tell of PostgreSQL, and not of crashfarm.
BROKEN = re.compile(r"`setup` exited|the workload failed|the step after")
IN_RECOVERY = "faults=[crash_in_recovery]"
# Each trial is a scenario with further settings.
TRIALS: dict[str, list[str]] = {
    "postgres-ddl-posix": [],
    "postgres-pressure": [],
    "postgres-bgwriter": [],
    "postgres-minimal": [],
    "postgres-2pc": [],
    "postgres-rebuild": [],
    "postgres-backlog": [],
    "postgres-wal-first": [],
    "postgres-freeze": [],
    "postgres-logical": [],
    "postgres-copy": [],
    "postgres-restore": ["env.SIGNAL=recovery"],
    "postgres-restore, as a standby": ["env.SIGNAL=standby"],
    "postgres-archive": ["volumes.archive={fs: posix, fsync_saves_name: true}"],
    "postgres-standby": ["volumes.standby={fs: posix, fsync_saves_name: true}"],
    "postgres-basebackup": ["volumes.backup={fs: posix, fsync_saves_name: true}"],
    "postgres-basebackup-server": [],
    "postgres-sql": [],
    "postgres-ddl, crashed in recovery": [IN_RECOVERY],
}


def entry_of(name: str, entries: dict[str, list[str]]) -> str | None:
    """The key of the first list of globs that matches a mutant."""
    return next(
        (key for key, globs in entries.items() if any(fnmatch.fnmatch(name, it) for it in globs)),
        None,
    )


class Tester:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.bindir, self.names = mutant_tree.build(arguments.source, arguments.build)
        self.runner = Runner(arguments.crashfarm, arguments.out, "mutants")

    def run(self, trial: str, number: int, sets: list[str]) -> list[Entry]:
        scenario = str(SCENARIOS / f"{trial.partition(',')[0]}.yaml")
        label = re.sub(r"\W+", "-", f"{number} {trial}")
        own = [f"target.postgres.bindir={self.bindir}", f"env.CRASHFARM_MUTANT={number}"]
        flags = [
            f"--seed={self.arguments.seed}",
            f"--jobs={self.arguments.jobs}",
            "--fail-fast",
            "--shrink=0s",
        ]
        return self.runner.run(
            f"mutant{label}", scenario, *flags, sets=[POSIX, "known=null", *own, *sets]
        )

    def reached_by(self, trial: str) -> set[int]:
        """The run's `check` lists the places reached, and fails so that the run quotes the list."""
        listing = f"echo reached $(ls {mutant_tree.REACHED}* | cut -d - -f 2) end; false"
        if IN_RECOVERY in TRIALS[trial]:
            listing = (
                f"psql -Atc 'SELECT pg_last_wal_replay_lsn()' | grep -q . || exit 0; {listing}"
            )
        sets = [*TRIALS[trial], f"target.postgres.check={listing}", "crash.states=1"]
        entries = self.run(trial, -1, sets)
        found = re.findall(r"reached ([\d ]+) end", json.dumps(entries))
        if not found:
            sys.exit(f"{trial} does not run on this build: {entries[0]['reasons']}")
        return set(map(int, " ".join(found).split()))

    def catch(self, number: int, trials: list[str]) -> str | None:
        for trial in trials:
            for entry in self.run(trial, number, TRIALS[trial]):
                for finding in entry["findings"]:
                    if not OWN_BUG.search(finding.get("error") or ""):
                        return f"{trial}: {finding['kind']}"
                if any(map(BROKEN.match, entry["reasons"])):
                    return f"{trial}: fails before any crash"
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
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--trials", type=int, default=3, help="the most that a mutant gets")
    parser.add_argument("--all", action="store_true", help="also run those with a stated reason")
    tester = Tester(arguments := parser.parse_args())
    known = tomllib.loads(KNOWN.read_text())
    reached = {trial: tester.reached_by(trial) for trial in TRIALS}
    rows, caught, missed, unexplained = [], 0, 0, 0
    for number, name in enumerate(tester.names):
        if not any(fnmatch.fnmatch(name, glob) for glob in arguments.only or ["*"]):
            continue
        harmless, beyond = (entry_of(name, known[it]) for it in ["harmless", "out-of-reach"])
        likeliest = entry_of(name, known["likeliest"])
        trials = [trial for trial in TRIALS if trial == likeliest or number in reached[trial]]
        trials = sorted(trials, key=lambda trial: trial != likeliest)[: arguments.trials]
        is_run = arguments.all or not (harmless or beyond)
        catcher = tester.catch(number, trials) if is_run else None
        caught, missed = caught + bool(catcher), missed + (not catcher and not harmless)
        unexplained += not (catcher or harmless or beyond)
        why = beyond or ("it survives" if trials else "no scenario reaches it")
        rows.append(
            [f"`{name}`", catcher or (f"harmless: {harmless}" if harmless else f"missed: {why}")]
        )
    print_table(["mutant", "caught by"], rows)
    print(f"{len(rows)} mutants; caught {caught} of the {caught + missed} that may lose data")
    return int(unexplained > 0)


if __name__ == "__main__":
    sys.exit(main())
