import ladybug


class Store:
    def __init__(self) -> None:
        self.db = ladybug.Database("/data/db", buffer_pool_size=1 << 27, max_db_size=1 << 30)
        self.connection = ladybug.Connection(self.db)
        self.ask("create node table if not exists Pair(k string primary key, v string)")

    def ask(self, query: str, **parameters: object) -> list[list[str]]:
        return list(self.connection.execute(query, parameters))

    def get(self, key: str) -> str | None:
        rows = self.ask("match (p:Pair {k: $k}) return p.v", k=key)
        return rows[0][0] if rows else None

    def write(self, changes: dict[str, str | None]) -> None:
        self.ask("begin transaction")
        for key, value in changes.items():
            self.ask("merge (p:Pair {k: $k}) set p.v = $v", k=key, v=value or "")
        self.ask("commit")

    def compact(self) -> None:
        self.ask("checkpoint")

    def close(self) -> None:
        self.connection.close()
        self.db.close()
