"""Runs a scenario's own commands with no crashfarm: write, kill, recover, check, and again.

It is the first process of its own namespaces, and prints how many seconds the cycles took.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

READY_PAUSE_SECONDS = 0.002
READY_TRIES = 5000
# As many as a recording has operations.
KEYS = 100


class Target:
    """`commands` has shell text by its role, as in a run's details."""

    def __init__(self, commands: dict[str, str], folder: Path) -> None:
        self.commands = {role: it.replace("/data/", f"{folder}/") for role, it in commands.items()}
        pairs = (line.partition("=") for line in self.commands.get("env", "").splitlines())
        self.env = {"PATH": os.defpath} | {name: value for name, _, value in pairs}

    def spawn(self, role: str, pipes: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        shell = ["sh", "-ec", self.commands[role]]
        return subprocess.Popen(
            shell, env=self.env, stdin=pipes, stdout=pipes, stderr=subprocess.DEVNULL, text=True
        )

    def run(self, *roles: str) -> None:
        for role in roles:
            if role in self.commands and self.spawn(role).wait() != 0:
                raise SystemExit(f"`{role}` failed: {self.commands[role]}")

    def start(self) -> None:
        if "start" not in self.commands:
            return
        self.spawn("start")
        for _ in range(READY_TRIES):
            time.sleep(READY_PAUSE_SECONDS)
            if self.spawn("ready").wait() == 0:
                return
        raise SystemExit("the server never got ready")

    def request(self, name: str) -> str | None:
        """The line that the workload sends for `send` or `get`."""
        lines = map(str.strip, self.commands["its input"].splitlines())
        return next((it.partition(": ")[2] for it in lines if it.startswith(f"{name}: ")), None)

    def write(self, client: subprocess.Popen[str], numbers: range) -> None:
        request = self.request("send")
        assert request and client.stdin and client.stdout
        for number in numbers:
            value = f"v{number}".ljust(int(self.commands["value bytes"]), "x")
            line = request.replace("{key}", f"k{number % KEYS}").replace("{value}", value)
            print(line, file=client.stdin, flush=True)
            if not client.stdout.readline().startswith("ok"):
                raise SystemExit("a write was not acknowledged")

    def check(self, written: int) -> subprocess.Popen[str] | None:
        """Reads what has been written. Returns the driver, if that has done the reading."""
        self.start()
        self.run("dump", "check")
        if not (get := self.request("get")):
            return None
        driver, keys = self.spawn("workload", subprocess.PIPE), range(min(written, KEYS))
        assert driver.stdin and driver.stdout
        driver.stdin.writelines(get.replace("{key}", f"k{key}") + "\n" for key in keys)
        driver.stdin.flush()
        if not all(driver.stdout.readline().startswith("v") for _ in keys):
            raise SystemExit("a write was lost")
        return driver


def kill_all() -> None:
    assert os.getpid() == 1, "outside its own PID namespace, this would kill the user's programs"
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()


def cycles(
    target: Target, count: int, fifos: Path | None, has_one_start: bool
) -> Iterator[tuple[float, float]]:
    """The seconds of each cycle's write, and of the rest. `fifos` are those of LazyFS."""
    # A crash state has half of a recording's writes to recover, on average. So has each of as many
    # cycles with one write, unless a dump that ends in good order has tidied up after each.
    writes = 1 if fifos or target.request("get") else KEYS // 2
    driver = None
    target.start()
    with contextlib.ExitStack() as stack:
        if fifos:
            orders = stack.enter_context((fifos / "orders").open("w"))
            answers = stack.enter_context((fifos / "answers").open())
        for number in range(count):
            began = time.perf_counter()
            if driver and not has_one_start:
                driver.kill()
                driver.wait()
                driver = None
            client = driver or target.spawn("workload", subprocess.PIPE)
            target.write(client, range(number * writes, (number + 1) * writes))
            written = time.perf_counter()
            kill_all()
            if fifos:
                print("lazyfs::clear-cache", file=orders, flush=True)
                answers.readline()
            driver = target.check((number + 1) * writes)
            yield written - began, time.perf_counter() - written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", type=json.loads)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cycles", type=int, help="0 runs only the setup")
    parser.add_argument("--lazyfs-fifos", type=Path)
    parser.add_argument("--one-start", action="store_true", help="the reader does the next write")
    arguments = parser.parse_args()
    target = Target(arguments.commands, arguments.folder)
    if arguments.cycles == 0:
        return target.run("setup")
    times = cycles(target, arguments.cycles, arguments.lazyfs_fifos, arguments.one_start)
    writes, checks = zip(*times, strict=True)
    print(json.dumps({"check": sum(checks), "total": sum(writes) + sum(checks)}))


if __name__ == "__main__":
    main()
