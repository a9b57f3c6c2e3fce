"""Builds a copy of PostgreSQL's source in which any one request for a sync can be switched off.

One build serves every mutant: the variable CRASHFARM_MUTANT numbers the call that is left out.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# The functions that ask for a sync. `--audit-syncs` covers those that make one.
REQUESTS = [
    "fsync_pgdata",
    "sync_pgdata",
    "register_dirty_segment",
    "smgrimmedsync",
    "smgrdosyncall",
    "CheckPointTwoPhase",
    "ProcessSyncRequests",
    "ResetUnloggedRelations",
    "SyncDataDirectory",
    "XLogFlush",
]
SOURCES = ["src/backend/**/*.c", "src/bin/pg_basebackup/pg_basebackup.c"]
# Bugs that are not one call: the file, its text, and what that becomes. {} is the switch.
OTHERS = {
    "sync.c:InitSync:bgwriter": (
        "src/backend/storage/sync/sync.c",
        "!IsUnderPostmaster || AmCheckpointerProcess()",
        "!IsUnderPostmaster || AmCheckpointerProcess() || (AmBackgroundWriterProcess() && {})",
    ),
    "copydir.c:copydir:all": (
        "src/backend/storage/file/copydir.c",
        "!enableFsync",
        "!enableFsync || {}",
    ),
}
# With the mutant -1, nothing is left out, and each place that is reached leaves a file.
REACHED = "/dev/shm/reached-"
SWITCH = f"""
static inline int crashfarm_mutant(int number, const char *mark)
{{
    const char *chosen = getenv("CRASHFARM_MUTANT");
    int saved = errno;
    FILE *file = chosen && atoi(chosen) == -1 ? fopen(mark, "w") : NULL;
    if (file) fclose(file);
    errno = saved;
    return chosen && atoi(chosen) == number;
}}
#define CRASHFARM_MUTANT(number) crashfarm_mutant(number, "{REACHED}" #number)
"""
# In PostgreSQL's style a function's own name begins its line, and a call never does.
COMMENT_OR_CALL = re.compile(
    rf'/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|^(?:static|extern) [^\n]*|^(\w+)\(|\b({"|".join(REQUESTS)})\(',
    re.DOTALL | re.MULTILINE,
)
# It leaves every byte as it is.
ENCODING = "latin-1"
CONFIGURE = ["--without-readline", "--without-zlib", "--without-icu", "CFLAGS=-O1 -w"]


class Call(NamedTuple):
    """Where it starts and ends in its file, and its name as a mutant: FILE:FUNCTION:CALLEE."""

    start: int
    end: int
    name: str


def end_of_arguments(text: str, start: int) -> int:
    """Where the closing bracket ends of the arguments that begin at `start`."""
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] == "(") - (text[at] == ")")
        if depth < 0:
            return at + 1
    raise ValueError("a call is not closed")


def calls(file: str, text: str) -> Iterator[Call]:
    function, names = "", list[str]()
    for match in COMMENT_OR_CALL.finditer(text):
        function = match[1] or function
        if callee := match[2]:
            names.append(name := f"{file}:{function}:{callee}")
            number = f":{names.count(name)}" if names.count(name) > 1 else ""
            yield Call(match.start(), end_of_arguments(text, match.end()), name + number)


def add_switches(tree: Path) -> list[str]:
    """Edits the tree, and returns the names of its mutants in the order of their numbers."""
    names: list[str] = []

    def switch(name: str) -> str:
        names.append(name)
        return f"CRASHFARM_MUTANT({len(names) - 1})"

    for path in sorted(path for pattern in SOURCES for path in tree.glob(pattern)):
        text, pieces, done = path.read_text(ENCODING), [], 0
        for start, end, name in calls(path.name, text):
            pieces += [text[done:start], f"({switch(name)} ? (void) 0 : {text[start:end]})"]
            done = end
        path.write_text("".join(pieces) + text[done:], ENCODING)
    for name, (file, old, new) in OTHERS.items():
        if old in (text := (tree / file).read_text(ENCODING)):
            (tree / file).write_text(text.replace(old, new.format(switch(name)), 1), ENCODING)
    header = tree / "src/include/c.h"
    text, guard_end, rest = header.read_text(ENCODING).rpartition("#endif")
    header.write_text(text + SWITCH + guard_end + rest, ENCODING)
    return names


def build(source: Path, out: Path) -> tuple[Path, list[str]]:
    """The folder of the programs, and the mutants. An earlier build of this source is used again."""
    tree, prefix, listing = out / "tree", out.resolve() / "install", out / "mutants.txt"
    if not (source / "src/backend/access/transam/xlog.c").is_file():
        sys.exit("name a PostgreSQL source tree: make mutants PGSRC=DIR")
    newest = max(path.stat().st_mtime for path in source.glob("src/**/*.[ch]"))
    stamp = f"{source.resolve()} {newest}"
    if not listing.exists() or listing.read_text().splitlines()[0] != stamp:
        for folder in [tree, prefix]:
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(source, tree, symlinks=True)
        names = add_switches(tree)
        steps = [["make", "distclean"]] if (tree / "config.status").exists() else []
        steps += [
            ["./configure", f"--prefix={prefix}", *CONFIGURE],
            ["make", f"-j{os.cpu_count()}"],
        ]
        steps += [["make", "install"], ["make", "-C", "contrib/amcheck", "install"]]
        # PostgreSQL's makefiles skip generating headers when they take themselves for a sub-make.
        env = {
            name: it for name, it in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))
        }
        with (out / "build.log").open("w") as log:
            for step in steps:
                if subprocess.run(step, cwd=tree, env=env, stdout=log, stderr=log).returncode:
                    sys.exit(f"{' '.join(step)} failed; see {log.name}")
        listing.write_text("\n".join([stamp, *names]))
    return prefix / "bin", listing.read_text().splitlines()[1:]
