import turso


class Store:
    def __init__(self) -> None:
        self.db = turso.connect("/data/db")
        self.db.execute("pragma synchronous = full")
        self.db.execute("create table if not exists pairs(k text primary key, v text)")

    def get(self, key: str) -> str | None:
        rows = self.db.execute("select v from pairs where k = ?", (key,)).fetchall()
        return rows[0][0] if rows else None

    def write(self, changes: dict[str, str | None]) -> None:
        with self.db:
            self.db.executemany("insert or replace into pairs values(?, ?)", list(changes.items()))

    def compact(self) -> None:
        self.db.execute("pragma wal_checkpoint(truncate)").fetchall()

    def close(self) -> None:
        self.db.close()
