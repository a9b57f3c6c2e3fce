"""Installs other people's programs, tests each with crashfarm, and prints what it says."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from hunt_install import HUNT, INSTALLED, Program, install
from runs import print_table

VERDICTS = ("SAFE", "UNSAFE", "PASS", "VIOLATION", "INCONCLUSIVE")


def environment(folder: Path, path: str) -> dict[str, str]:
    """The variables with which commands find what is installed in `folder`, and then on `path`."""
    programs = [folder / "bin", folder / "node_modules/.bin", Path(sys.executable).parent, path]
    return {"PATH": ":".join(map(str, programs)), "PYTHONPATH": str(folder)}


def run(command: list[str], folder: Path, variables: dict[str, str]) -> list[str]:
    """Prints a command and all that it says, and returns its verdicts."""
    print(f"$ {shlex.join(command)}", flush=True)
    ended = subprocess.run(
        command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True, check=False
    )
    print(ended.stdout, flush=True)
    return [line for line in ended.stdout.splitlines() if line.startswith(VERDICTS)]


def run_scenario(crashfarm: str, name: str, program: Program, flags: list[str]) -> list[str]:
    variables = environment(INSTALLED / name, "/usr/sbin:/usr/bin:/.crashfarm/bin")
    # An example's scenario says itself where its programs are.
    sets = [f"--set=env.{key}={it}" for key, it in variables.items() if "example" not in program]
    command = [crashfarm, "run", str(HUNT / f"{name}.yaml"), *sets, *flags]
    return run(command, Path.cwd(), dict(os.environ))


def check_command(crashfarm: str, name: str, program: Program, flags: list[str]) -> list[str]:
    print(f"$ {program['setup']}")
    variables = {**os.environ, **environment(INSTALLED / name, os.environ["PATH"])}
    check = [*flags, *shlex.split(program.get("flags", "")), "--", *shlex.split(program["run"])]
    with tempfile.TemporaryDirectory() as folder:
        setup = ["sh", "-ec", program["setup"]]
        subprocess.run(setup, cwd=folder, env=variables, check=True, capture_output=True)
        return run([crashfarm, "check", *check], Path(folder), variables)


def hunt(crashfarm: str, name: str, program: Program, flags: list[str]) -> list[str]:
    install(program, INSTALLED / name)
    if "run" in program:
        return check_command(crashfarm, name, program, flags)
    return run_scenario(crashfarm, name, program, flags)


def main() -> int:
    programs: dict[str, Program] = {}
    for table in sorted(HUNT.glob("*.toml")):
        programs |= tomllib.loads(table.read_text())
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to crashfarm.")
    parser.add_argument("crashfarm", type=os.path.abspath)
    parser.add_argument("--only", nargs="+", choices=programs, default=programs, metavar="NAME")
    given, flags = parser.parse_known_args()
    verdicts = {name: hunt(given.crashfarm, name, programs[name], flags) for name in given.only}
    print_table(["program", "verdict"], [[name, "; ".join(it)] for name, it in verdicts.items()])
    is_judged = [it and all(v.startswith(VERDICTS[:-1]) for v in it) for it in verdicts.values()]
    return int(not all(is_judged))


if __name__ == "__main__":
    sys.exit(main())
