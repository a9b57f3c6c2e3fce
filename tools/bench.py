"""Prints where the time of a crash state goes, and the ratios that crashfarm is held to."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile

from runs import print_table

PHASES = ["build", "boot", "mount", "recover", "dump", "judge", "clean_up"]
MILLISECONDS = {"ns": 1e-6, "µs": 1e-3, "ms": 1.0, "s": 1e3}
# The scenario, how many warm states to time, and the goal for cold against warm.
TARGETS = {
    "minidb": ("minidb-safe", 40, 25),
    "SQLite": ("sqlite-wal-sync", 40, 25),
    "PostgreSQL": ("postgres-safe", 16, 8),
}
COLD_STATES = 3

Times = dict[str, float]


def state_times(crashfarm: str, scenario: str, states: int, *flags: str) -> list[Times]:
    """The milliseconds of each phase of each state, from the debug log of a passing run."""
    with tempfile.TemporaryDirectory() as out:
        command = [crashfarm, "run", scenario, "--seed", "1", "--accel", "tcg", "--jobs", "1"]
        command += ["--out", out, "--set", f"crash.states={states}", *flags]
        environment = {**os.environ, "CRASHFARM_LOG": "debug"}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    if ended.returncode != 0:
        sys.exit(ended.stdout or ended.stderr)
    lines = [line for line in ended.stderr.splitlines() if "checked a state" in line]
    parts = [re.findall(r"(\w+): ([\d.]+)(ns|µs|ms|s)\b", line) for line in lines]
    return [{phase: float(n) * MILLISECONDS[unit] for phase, n, unit in part} for part in parts]


def total(states: list[Times]) -> float:
    return statistics.median(sum(state.values()) for state in states)


def row(name: str, states: list[Times]) -> list[str]:
    medians = [statistics.median(state[phase] for state in states) for phase in PHASES]
    return [name, *(f"{median:.0f}" for median in medians), f"{total(states):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    crashfarm = parser.parse_args().crashfarm
    rows, ratios = [], []
    for name, (scenario, states, goal) in TARGETS.items():
        warm = state_times(crashfarm, scenario, states)
        cold = state_times(crashfarm, scenario, COLD_STATES, "--cold")
        rows += [row(f"{name}, warm", warm), row(f"{name}, cold", cold)]
        ratios.append([f"{name}, warm against `--cold`", f"{total(cold) / total(warm):.1f}", goal])
    print("Median milliseconds a state:\n")
    print_table(["", *(phase.replace("_", " ") for phase in PHASES), "total"], rows)
    print_table(["", "times faster", "goal"], ratios)


if __name__ == "__main__":
    main()
