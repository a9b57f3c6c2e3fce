"""Prints which file `explain` blames for each of minidb's planted bugs, and whether it is right."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from runs import Runner, print_table

PREFIX = "minidb-bug-"
RIGHT_MIN = 10

WAL = r"/wal/minidb-wal/\d+\.wal"
DATA = r"/data/minidb/(base/\d+/\d+\.(heap|index)|catalog)"
CONTROL = r"/data/minidb/control"
# The databases 1 and 2 are those that `minidb init` makes.
COPY = r"/data/minidb/base/(?![12]/)\d+/\d+\.(heap|index)"
TO_BLAME = {
    "ack-before-fsync": WAL,
    "bgwriter-drops-fsync-request": DATA,
    "control-file-no-dir-fsync": CONTROL,
    "copy-skips-fsync": COPY,
    "forget-cancels-new-fsync": DATA,
    "ignore-short-write": WAL,
    "no-full-page-writes": DATA,
    "no-wal-checksum": WAL,
    "page-before-wal": WAL,
    "recovery-drops-wal-early": f"{DATA}|{CONTROL}",
    "retry-failed-fsync": DATA,
    "skip-wal-fsync": WAL,
    "wal-sync-file-range": WAL,
}


def first_finding(runner: Runner, bug: str, seed: str) -> Path | None:
    """A bug that has been recorded in this folder before is only explained again."""
    summary = runner.folder / bug / "summary.json"
    if not summary.exists():
        runner.run(
            bug, PREFIX + bug, "--seed", seed, "--jobs", "1", "--fail-fast", "--shrink", "0s"
        )
    findings = json.loads(summary.read_text())["scenarios"][0]["findings"]
    return summary.parent / findings[0]["path"] if findings else None


def verdict(bug: str, files: list[str]) -> str:
    if not files:
        return "cannot tell"
    is_right = all(re.fullmatch(TO_BLAME[bug], file) for file in files)
    return "right file" if is_right else "wrong file"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    parser.add_argument("bugs", nargs="*", default=list(TO_BLAME))
    parser.add_argument("--out", type=Path, help="a folder for the results, or one to go on in")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--shrink", default="0s", help="time for shrinking each finding first")
    arguments = parser.parse_intermixed_args()
    runner = Runner(arguments.crashfarm, arguments.out, "explain-check")
    rows = []
    for bug in arguments.bugs:
        finding = first_finding(runner, bug, arguments.seed)
        if finding is None:
            rows.append([bug, "not caught", "", ""])
            continue
        command = [arguments.crashfarm, "explain", "--shrink", arguments.shrink, str(finding)]
        said = subprocess.check_output(command, text=True)
        files = re.findall(r"^Cause: (.*)$", said, re.MULTILINE)
        evidence = re.findall(r"^Evidence: (.*)\.$", said, re.MULTILINE)
        rows.append([bug, verdict(bug, files), ", ".join(files), "".join(evidence)])
    print_table(["bug", "verdict", "files named", "evidence"], rows)
    verdicts = [row[1] for row in rows]
    right, wrong = verdicts.count("right file"), verdicts.count("wrong file")
    print(f"{right} of {len(rows)} right, {wrong} wrong")
    return int(wrong > 0 or len(rows) - right > len(TO_BLAME) - RIGHT_MIN)


if __name__ == "__main__":
    sys.exit(main())
