"""An upload service as it is often written: the bytes go to a file, and a row to SQLite."""

import sqlite3
from pathlib import Path
from uuid import uuid4

from flask import Flask, abort, request

app = Flask(__name__)


def query(sql: str, value: object) -> list[tuple[object, ...]]:
    with sqlite3.connect("/data/db", timeout=60) as db:
        db.execute("pragma synchronous = extra")
        db.execute("create table if not exists uploads(id integer primary key, file)")
        return db.execute(sql, [value]).fetchall()


@app.post("/uploads")
def upload() -> dict[str, object]:
    file = Path("/data", uuid4().hex)
    file.write_bytes(request.get_data())
    return {"id": query("insert into uploads(file) values(?) returning id", str(file))[0][0]}


@app.get("/uploads/<int:number>")
def download(number: int) -> bytes:
    rows = query("select file from uploads where id = ?", number) or abort(404)
    return Path(str(rows[0][0])).read_bytes()
