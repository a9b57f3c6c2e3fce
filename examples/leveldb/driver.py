import os
import sys

import plyvel

db = plyvel.DB("/data/db", create_if_missing=True)
for verb, *words in map(bytes.split, sys.stdin.buffer):
    if verb in (b"close", b"open"):
        db = db.close() if verb == b"close" else plyvel.DB("/data/db", create_if_missing=True)
        print("ok")
        continue
    if verb == b"get":
        print(db.get(words[0], b"nil").decode())
        continue
    with db.write_batch(sync=os.environ["SYNC"] == "1") as batch:
        if verb == b"put":
            for key, value in zip(words[::2], words[1::2], strict=True):
                batch.put(key, value)
        elif verb == b"delete":
            batch.delete(words[0])
        else:
            db.compact_range()
    print("ok")
