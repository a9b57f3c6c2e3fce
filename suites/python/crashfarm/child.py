"""The test as it runs again under the recorder, where it serves crashfarm's requests."""

from __future__ import annotations

import gc
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

Work = Callable[[Path, "History"], object]
Read = Callable[[Path], "Mapping[Any, Any] | Iterable[tuple[Any, Any]]"]


def word(value: object) -> str:
    """Bytes stay as they are, and all else is compared by its text."""
    data = (
        bytes(value) if isinstance(value, (bytes, bytearray, memoryview)) else str(value).encode()
    )
    return "+" + quote(data, safe="")


class Lines:
    """The conversation with crashfarm. It keeps to the streams that the process was started with."""

    def __init__(self) -> None:
        self.requests, self.answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        self.turn = threading.Lock()

    def ask(self, *lines: str) -> str:
        """Ends the process when crashfarm has no more to say."""
        with self.turn:
            # The first line end closes whatever the test has printed.
            print("", *lines, sep="\n", file=self.answers, flush=True)
            return self.requests.readline().rstrip("\n") or os._exit(0)


class History:
    """Tells crashfarm what `work` writes, and when that is promised. Threads may share it."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        # A client has one write open at a time, so a thread with several is several clients.
        self._open: set[str] = set()

    def write(self, key: object, value: object) -> AbstractContextManager[None]:
        """A block that writes a value. Leaving it with no exception is the ack."""
        return self.batch({key: value})

    def delete(self, key: object) -> AbstractContextManager[None]:
        """A block that removes a key."""
        return self.batch({key: None})

    @contextmanager
    def batch(self, changes: Mapping[Any, Any]) -> Iterator[None]:
        """A block that makes all these changes or none. `None` removes a key."""
        names = (f"{threading.get_native_id()}.{n}" for n in itertools.count())
        self._open.add(client := next(it for it in names if it not in self._open))
        words = (
            f"{word(key)} {'-' if value is None else word(value)}" for key, value in changes.items()
        )
        self._lines.ask(f"@try:{client} {' '.join(words)}")
        answer = "@fail"
        try:
            yield
            answer = "@ack"
        finally:
            self._lines.ask(f"{answer}:{client}")
            self._open.remove(client)


def call(request: str, lines: Lines, work: Work, read: Read) -> list[str]:
    function, folder = request.split(" ", 1)
    if function == "work":
        work(Path(folder), History(lines))
        return []
    found = read(Path(folder))
    pairs = found.items() if isinstance(found, Mapping) else found
    return [f"@pair {word(key)} {word(value)}" for key, value in pairs]


def serve(work: Work, read: Read) -> NoReturn:
    lines, answer = Lines(), list[str]()
    # What pytest has made need not be gone through after each request.
    gc.freeze()
    while True:
        request = lines.ask(*answer)
        try:
            answer = [*call(request, lines, work, read), "@done"]
        except BaseException:  # noqa: BLE001 (pytest's own failures are no `Exception`)
            traceback.print_exc(file=sys.__stderr__)
            answer = ["@error"]
        # A store that was only dropped must let go of its files.
        gc.collect()
