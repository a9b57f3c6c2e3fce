"""A driver for the benchmark: keys and values in SQLite."""

import sqlite3
import sys


def connect() -> sqlite3.Connection:
    db = sqlite3.connect(sys.argv[1], isolation_level=None)
    db.execute("pragma synchronous=full")
    return db


db = connect()
for verb, *words in map(str.split, sys.stdin):
    answer = "ok"
    if verb == "get":
        (answer,) = db.execute("select v from t where k = ?", words).fetchone() or ["nil"]
    elif verb == "put":
        db.execute("insert or replace into t values(?, ?)", words)
    elif verb == "close":
        db.close()
    else:
        db = connect()
    print(answer, flush=True)
