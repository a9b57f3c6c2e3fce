import os
import sys

import lmdb

options = {"path": "/data/db", "map_size": 1 << 30, "sync": os.environ["SYNC"] == "1"}
db = lmdb.open(**options)
for verb, *words in map(bytes.split, sys.stdin.buffer):
    answer = b"ok"
    if verb in (b"close", b"open"):
        db = db.close() if verb == b"close" else lmdb.open(**options)
        print("ok")
        continue
    with db.begin(write=verb != b"get") as transaction:
        if verb == b"put":
            for key, value in zip(words[::2], words[1::2], strict=True):
                transaction.put(key, value)
        elif verb == b"delete":
            transaction.delete(words[0])
        else:
            answer = transaction.get(words[0], b"nil")
    print(answer.decode())
