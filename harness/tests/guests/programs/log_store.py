"""A store that appends each write to a log, and compacts the log through a second file.

With BUG=stale, a compaction appends to the file that an earlier one has left.
"""

import os
import sys


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def write(path, mode, lines):
    with open(path, mode) as file:
        file.writelines(lines)
    sync(path)


# A kill may have left the rename of a compaction unsynced.
sync("/data")
with open("/data/log") as log:
    pairs = dict(line.split() for line in log)
for verb, *words in map(str.split, sys.stdin):
    if verb == "put":
        pairs[words[0]] = words[1]
        write("/data/log", "a", [f"{words[0]} {words[1]}\n"])
    elif verb == "compact":
        lines = [f"{key} {value}\n" for key, value in pairs.items() if value != "nil"]
        write("/data/next", "a" if os.environ["BUG"] == "stale" else "w", lines)
        os.rename("/data/next", "/data/log")
        sync("/data")
    print(pairs.get(words[0], "nil") if verb == "get" else "ok")
