import os
import sys

from rocksdict import Options, Rdict, WriteBatch, WriteOptions

is_raw, options = os.environ["RAW"] == "1", WriteOptions()
store = ("/data/db", Options(raw_mode=True) if is_raw else None)
db = Rdict(*store)
options.sync = os.environ["SYNC"] == "1"
for verb, *words in map(bytes.split, sys.stdin.buffer):
    batch = WriteBatch(is_raw)
    if verb in (b"close", b"open"):
        db = db.close() if verb == b"close" else Rdict(*store)
        print("ok")
        continue
    if verb == b"get":
        print(db.get(words[0], b"nil").decode())
        continue
    if verb == b"put":
        for key, value in zip(words[::2], words[1::2], strict=True):
            batch.put(key, value)
    elif verb == b"delete":
        batch.delete(words[0])
    else:
        db.flush()
    db.write(batch, options)
    print("ok")
