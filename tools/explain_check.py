"""Prints the causes that a run names for each of minidb's planted bugs, and whether they are right."""

import argparse
import re
import sys
from pathlib import Path

from runs import Entry, Runner, print_table

PREFIX = "minidb-bug-"
RIGHT_SHARE_MIN = 0.9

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


def proven_causes(entry: Entry) -> list[Entry]:
    causes = [finding.get("cause") for finding in entry["findings"]]
    return [cause for cause in causes if cause and cause["proven"]]


def verdict(bug: str, entry: Entry) -> str:
    causes = proven_causes(entry)
    if not causes:
        return "cannot tell" if entry["findings"] else "not caught"
    is_right = all(re.fullmatch(TO_BLAME[bug], cause["path"]) for cause in causes)
    return "right" if is_right else "wrong"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    parser.add_argument("bugs", nargs="*", default=list(TO_BLAME))
    parser.add_argument("--out", type=Path, help="a folder for the results, or one to go on in")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--set", action="append", default=[], help="as for `crashfarm run`")
    arguments = parser.parse_intermixed_args()
    runner = Runner(arguments.crashfarm, arguments.out, "explain-check")
    scenarios = [PREFIX + bug for bug in arguments.bugs]
    rows = []
    for entry in runner.run("bugs", *scenarios, "--seed", arguments.seed, sets=arguments.set):
        bug = entry["name"].removeprefix(PREFIX)
        named = [f"{cause['type']}, `{cause['path']}`" for cause in proven_causes(entry)]
        rows.append([f"`{bug}`", verdict(bug, entry), len(entry["findings"]), "; ".join(named)])
    print_table(["bug", "verdict", "findings", "proven causes"], rows)
    verdicts = [row[1] for row in rows]
    right, wrong = verdicts.count("right"), verdicts.count("wrong")
    print(f"{right} of {len(rows)} right, {wrong} wrong")
    return int(wrong > 0 or right < RIGHT_SHARE_MIN * len(rows))


if __name__ == "__main__":
    sys.exit(main())
