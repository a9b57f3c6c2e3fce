import semidbm


class Store:
    def __init__(self) -> None:
        self.db = semidbm.open("/data/db", "c", verify_checksums=True)

    def get(self, key: str) -> str | None:
        return self.db[key].decode() if key.encode() in self.db else None

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            if value:
                self.db[key] = value
            elif key.encode() in self.db:
                del self.db[key]
        self.db.sync()

    def compact(self) -> None:
        self.db.compact()

    def close(self) -> None:
        self.db.close()
