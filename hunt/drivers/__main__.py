"""The requests of python.yaml, for the `Store` of the module that is named.

A `Store` has `get`, `write`, `compact` and `close`. `write` takes keys with their new values, of
which None deletes. It uses one transaction, and all the durability that the store offers.
"""

import importlib
import sys

Store = importlib.import_module(f"drivers.{sys.argv[1]}").Store
store = Store()
for verb, *words in map(str.split, sys.stdin):
    answer = "ok"
    if verb == "get":
        answer = store.get(words[0]) or "nil"
    elif verb == "open":
        store = Store()
    elif verb == "close":
        store.close()
        del store
    else:
        try:
            if verb == "compact":
                store.compact()
            elif verb == "delete":
                store.write({words[0]: None})
            else:
                store.write(dict(zip(words[::2], words[1::2], strict=True)))
        except Exception as error:
            answer = f"error {error!r}"
    print(answer, flush=True)
