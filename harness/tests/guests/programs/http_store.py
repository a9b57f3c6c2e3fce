"""One file a key, behind HTTP with keep-alive. BUG names the one thing that it does wrong."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BUG = os.environ["BUG"]
FOLDER = "/data"
LOCK = threading.Lock()
# It is set while a rename is not synced.
RENAMED = threading.Event()


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status: int, body: bytes = b"", length: int = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def mislead(self) -> None:
        """Answers a write that it has not done, in one of the ways that promise nothing."""
        way = int(self.path[2:]) // 8 % 5
        self.close_connection = way < 2
        if way == 1:
            self.answer(200, b"cut off", length=100)
        elif way == 2:
            self.answer(200, bytes(17 << 20))
        elif way > 2:
            self.answer(307 if way == 3 else 500)

    def do_PUT(self) -> None:
        value = self.rfile.read(int(self.headers["Content-Length"]))
        if BUG == "misleads" and int(self.path[2:]) % 8 == 7 and self.path not in MISLED:
            MISLED.add(self.path)
            return self.mislead()
        with LOCK:
            with open(f"{FOLDER}/draft", "wb") as file:
                file.write(value)
            sync(f"{FOLDER}/draft")
            os.rename(f"{FOLDER}/draft", FOLDER + self.path)
            RENAMED.set()
            time.sleep(0.05 if BUG == "read" else 0)
            RENAMED.clear()
            sync(FOLDER)
        self.answer(200)

    def do_DELETE(self) -> None:
        with LOCK:
            os.unlink(FOLDER + self.path)
            if BUG != "delete":
                sync(FOLDER)
        self.answer(200)

    def do_GET(self) -> None:
        # Left to chance, every read could come just before the rename, and see nothing new.
        if BUG == "read" and LOCK.locked():
            RENAMED.wait(1)
        with threading.Lock() if BUG == "read" else LOCK:
            try:
                with open(FOLDER + self.path, "rb") as file:
                    status, value = 200, file.read()
            except FileNotFoundError:
                status, value = 404, b""
        self.answer(status, value)


MISLED: set[str] = set()
ThreadingHTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
