"""The fixture `crash`, which has the crashfarm binary run its test again."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from crashfarm.child import Read, Work, serve


def binary() -> str:
    """The one that $CRASHFARM names, or that of this package, or one on PATH."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    name = os.environ.get("CRASHFARM", "crashfarm")
    cure = "install crashfarm, and put it on PATH or name it in $CRASHFARM"
    return shutil.which(name, path=path) or pytest.fail(
        f"cannot find {name}; {cure}", pytrace=False
    )


class Crash:
    """Runs the crash tests of one test function."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        # Whether each of its crash tests so far has passed.
        self._passed: list[bool] = []

    def test(self, work: Work, read: Read, **keys: object) -> None:
        """Records `work(folder, history)`, and calls `read(folder)` on what each crash could leave.

        `read` returns the pairs that the folder holds, or raises. Both must close their store before
        they return. Keyword arguments are keys of a scenario, such as `promise="prefix"`.
        """
        if "CRASHFARM_CHILD" in os.environ:
            # The calls before its own end as they did the first time.
            earlier = json.loads(os.environ["CRASHFARM_EARLIER"])
            if len(earlier) == len(self._passed):
                serve(work, read)
            self._passed.append(earlier[len(self._passed)])
            return None if self._passed[-1] else pytest.fail("it has failed before")
        settings = {"env.CRASHFARM_EARLIER": json.dumps(self._passed), **keys}
        sets = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        name = self._request.node.nodeid
        command = [binary(), "test", f"--name={name}", *sets, "--", *self._own_command()]
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        print(ran.stderr, end="", file=sys.stderr)
        self._passed.append(ran.returncode == 0)
        if not self._passed[-1]:
            pytest.fail(ran.stdout or ran.stderr, pytrace=False)
        print(ran.stdout, end="")

    def _own_command(self) -> list[str]:
        """Runs this test alone, in one process and with its streams as they are."""
        config, node = self._request.config, self._request.node
        test = f"{node.path}::{node.nodeid.split('::', 1)[1]}"
        flags = [
            "-qq",
            "-s",
            "--assert=plain",
            "-p",
            "no:cacheprovider",
            f"--rootdir={config.rootpath}",
        ]
        flags += ["-n0"] if config.pluginmanager.hasplugin("xdist") else []
        flags += [f"--config-file={config.inipath}"] if config.inipath else []
        return [sys.executable, "-m", "pytest", *flags, test]


@pytest.fixture
def crash(request: pytest.FixtureRequest) -> Crash:
    """Tests that what a function writes to a folder survives a crash."""
    return Crash(request)
