from unqlite import UnQLite


class Store:
    def __init__(self) -> None:
        self.db = UnQLite("/data/db")

    def get(self, key: str) -> str | None:
        return self.db[key].decode() if key in self.db else None

    def write(self, changes: dict[str, str | None]) -> None:
        with self.db.transaction():
            for key, value in changes.items():
                if value:
                    self.db[key] = value
                elif key in self.db:
                    del self.db[key]

    def close(self) -> None:
        self.db.close()
