"""What the measuring scripts share: running crashfarm, and printing tables."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


class Runner:
    """Runs crashfarm, each time into a new folder below one for the whole measurement."""

    def __init__(self, crashfarm: str, folder: Path | None, purpose: str) -> None:
        self.crashfarm = crashfarm
        self.folder = folder or Path("results") / f"{purpose}-{time.strftime('%Y%m%d-%H%M%S')}"

    def run(self, label: str, *arguments: str, sets: Iterable[str] = ()) -> list[Entry]:
        """The entries of summary.json. A label that has run before is resumed, not repeated."""
        out = self.folder / label
        command = [self.crashfarm, "run", "--out", str(out), *arguments]
        command += [word for setting in sets for word in ("--set", setting)]
        if (out / "summary.json").exists():
            command.append("--resume")
        print(f"{label} ...", file=sys.stderr, flush=True)
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode == 2 or not (out / "summary.json").exists():
            sys.exit(ended.stderr)
        entries: list[Entry] = json.loads((out / "summary.json").read_text())["scenarios"]
        return entries

    def builtins(self, prefix: str) -> list[str]:
        listing = subprocess.check_output([self.crashfarm, "list"], text=True)
        return [line.split()[0] for line in listing.splitlines() if line.startswith(prefix)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |")
    print("|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(str(cell) for cell in row) + " |")
    print(flush=True)
