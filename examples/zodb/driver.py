import sys

import ZODB
from BTrees.OOBTree import BTree

db = ZODB.DB("/data/db.fs")
for verb, *words in map(str.split, sys.stdin):
    answer = "ok"
    if verb in ("close", "open"):
        db = db.close() if verb == "close" else ZODB.DB("/data/db.fs")
        print(answer)
        continue
    with db.transaction() as connection:
        pairs = connection.root().setdefault("pairs", BTree())
        if verb == "put":
            pairs.update(list(zip(words[::2], words[1::2], strict=True)))
        elif verb == "delete":
            pairs.pop(words[0], None)
        elif verb == "get":
            answer = pairs.get(words[0], "nil")
    if verb == "pack":
        db.pack()
    print(answer)
