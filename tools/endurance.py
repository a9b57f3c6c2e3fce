"""Checks that correct minidb shows no finding, over its workloads and settings."""

import argparse
import sys
from pathlib import Path

from runs import Entry, Runner, print_table

BUG_OFF = ["target.minidb.bug=none", "expect=pass"]
SETTINGS = Path(__file__).with_name("minidb-settings.yaml")


def row(name: str, entries: list[Entry]) -> list[object]:
    passed = sum(entry["verdict"] == "pass" for entry in entries)
    states = sum(entry["states_checked"] for entry in entries)
    return [name, f"{passed} of {len(entries)}", f"{states:,}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    parser.add_argument("--out", type=Path, help="a folder for the results, or one to go on in")
    parser.add_argument("--jobs", default="2")
    arguments = parser.parse_args()
    runner = Runner(arguments.crashfarm, arguments.out, "endurance")
    flags = ["--seed", "1", "--jobs", arguments.jobs]

    bugs_off = runner.run("bugs-off", *runner.builtins("minidb-bug-"), *flags, sets=BUG_OFF)
    settings = runner.run("settings", str(SETTINGS), *flags)
    everything = bugs_off + settings
    rows = [row("each bug's scenario, with the bug off", bugs_off), row("settings", settings)]
    print_table(["runs", "passed", "states"], [*rows, row("all", everything)])
    return int(any(entry["verdict"] != "pass" for entry in everything))


if __name__ == "__main__":
    sys.exit(main())
