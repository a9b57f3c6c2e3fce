"""Puts each key into a stream of JetStream, as a subject of its own."""

import base64
import json
import os
import socket
import sys
from typing import Any

server = socket.create_connection(("127.0.0.1", 4220 + int(os.environ.get("MEMBER", 1)))).makefile(
    "rwb"
)
inbox = f"inbox.{os.getpid()}"
server.write(f'CONNECT {{"verbose": false}}\r\nSUB {inbox} 1\r\n'.encode())


def ask(subject: str, body: str) -> Any:  # noqa: ANN401 (it is JSON)
    server.write(f"PUB {subject} {inbox} {len(body)}\r\n{body}\r\n".encode())
    server.flush()
    for line in server:
        if line.startswith(b"MSG"):
            return json.loads(server.readline())
        if line.startswith(b"PING"):
            server.write(b"PONG\r\n")
            server.flush()
    sys.exit("the connection was closed")


for verb, key, *value in map(str.split, sys.stdin):
    if verb == "create":
        stream = {"name": "S", "subjects": ["kv.*"], "num_replicas": int(os.environ["REPLICAS"])}
        sys.exit(ask("$JS.API.STREAM.CREATE.S", json.dumps(stream)).get("error"))
    elif verb == "put":
        answer = ask(f"kv.{key}", value[0])
        print(f"error {answer}" if "error" in answer else "ok")
    else:
        answer = ask("$JS.API.STREAM.MSG.GET.S", json.dumps({"last_by_subj": f"kv.{key}"}))
        if "message" in answer:
            print(base64.b64decode(answer["message"]["data"]).decode())
        else:
            print("nil" if answer["error"]["code"] == 404 else f"error {answer}")
