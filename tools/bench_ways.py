"""The ways in which the benchmark checks states. Each returns what a recovery cost."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HOST_RUNNER = Path(__file__).with_name("bench_host.py")
# PostgreSQL refuses root, and a killed one leaves shared memory behind.
NAMESPACES = "unshare --map-user=1000 --map-group=1000 --ipc --net --pid --fork --kill-child"
MOUNT_TRIES = 500
WRITE_STEP = "write after recovery"


class Cost(NamedTuple):
    """Milliseconds a recovery. States that are inferred from another's do not count."""

    check: float
    """While states are checked."""
    total: float
    """Of the whole run, with its recordings or writes."""
    steps: dict[str, float]
    """The median of each step of a state."""

    @property
    def plain(self) -> float:
        """The steps that every state has."""
        return sum(self.steps.values()) - self.steps.get(WRITE_STEP, 0)

    @property
    def with_writes(self) -> float:
        return sum(self.steps.values())


class Ran(NamedTuple):
    """What one run of crashfarm has left."""

    entry: dict[str, Any]
    detail: dict[str, Any]
    search: float
    """The milliseconds from when it began to look for causes until its verdict."""

    def cost(self) -> Cost:
        recoveries = self.entry["states_checked"] - self.entry["states_inferred"]
        check, total = (1000 * self.entry["seconds"][it] / recoveries for it in ["check", "total"])
        return Cost(check, total, {it["name"]: it["median"] / 1000 for it in self.detail["steps"]})

    def commands(self) -> dict[str, str]:
        return {it["role"]: it["text"] for it in self.detail["commands"]}


def whole(milliseconds: float) -> Cost:
    return Cost(milliseconds, milliseconds, {"all": milliseconds})


def by_crashfarm(crashfarm: str, arguments: Sequence[str], sets: Sequence[str]) -> Ran:
    with tempfile.TemporaryDirectory() as out:
        command = [crashfarm, "run", "--seed=1", "--accel=tcg", "--out", out, *arguments]
        command += [f"--set={setting}" for setting in sets]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            assert process.stdout
            lines = [(time.perf_counter(), line) for line in process.stdout]
        if process.returncode != 0:
            sys.exit(f"{command} did not end as expected:\n{''.join(it for _, it in lines)}")
        (entry,) = json.loads(Path(out, "summary.json").read_text())["scenarios"]
        detail = json.loads(Path(out, entry["detail"]).read_text())
    ended = lines[-1][0]
    began = next((at for at, line in lines if "looking for the cause" in line), ended)
    return Ran(entry, detail, 1000 * (ended - began))


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Gives the programs that start meanwhile this many cores."""
    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, all_cores)


@on_cores(1)
def on_host(commands: dict[str, str], cycles: int, lazyfs: str | None = None, *flags: str) -> Cost:
    """On files in memory, directly or through LazyFS."""

    def run(folder: Path, count: int, *more: str) -> str:
        runner = [sys.executable, str(HOST_RUNNER), json.dumps(commands), str(folder), str(count)]
        return subprocess.check_output([*NAMESPACES.split(), *runner, *more], text=True)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder, files = Path(name), Path(name, "files")
        files.mkdir()
        run(files, 0)
        if lazyfs:
            with mounted(lazyfs, files, folder) as mount:
                printed = run(mount, cycles, f"--lazyfs-fifos={folder}", *flags)
        else:
            printed = run(files, cycles)
    check, total = (1000 * json.loads(printed)[part] / cycles for part in ["check", "total"])
    return Cost(check, total, {"all": check})


@contextlib.contextmanager
def mounted(lazyfs: str, files: Path, folder: Path) -> Iterator[Path]:
    """Shows `files` through LazyFS, whose two FIFOs are made in `folder`."""
    mount, config = folder / "mount", folder / "lazyfs.toml"
    mount.mkdir()
    for fifo in ["orders", "answers"]:
        os.mkfifo(folder / fifo)
    config.write_text(
        f'[faults]\nfifo_path = "{folder}/orders"\nfifo_path_completed = "{folder}/answers"\n'
        '[cache]\napply_eviction = false\n[cache.simple]\ncustom_size = "0.5gb"\n'
        'blocks_per_page = 1\n[filesystem]\nlog_all_operations = false\nlogfile = ""\n'
    )
    options = ["--config-path", str(config), "-f", "-o", f"modules=subdir,subdir={files}"]
    # LazyFS waits at its start for a reader of its answers.
    with (
        (folder / "answers").open("r+b", buffering=0),
        subprocess.Popen(
            [lazyfs, str(mount), *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server,
    ):
        try:
            for _ in range(MOUNT_TRIES):
                if mount.is_mount():
                    break
                time.sleep(0.02)
            else:
                sys.exit(f"{lazyfs} did not mount")
            yield mount
        finally:
            subprocess.run(["fusermount3", "-uz", mount], check=False)
            server.kill()


@on_cores(1)
def by_command(command: Sequence[str], folder: Path) -> Cost:
    """The whole time of one command."""
    began = time.perf_counter()
    ended = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    milliseconds = 1000 * (time.perf_counter() - began)
    if ended.returncode != 0:
        sys.exit(f"{command} ended with {ended.returncode}:\n{ended.stdout}{ended.stderr}")
    return whole(milliseconds)
