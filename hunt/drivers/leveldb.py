import plyvel


class Store:
    def __init__(self) -> None:
        self.db = plyvel.DB("/data/db", create_if_missing=True)

    def get(self, key: str) -> str | None:
        return self.db.get(key.encode(), b"").decode()

    def write(self, changes: dict[str, str | None]) -> None:
        with self.db.write_batch(sync=True) as batch:
            for key, value in changes.items():
                batch.put(key.encode(), value.encode()) if value else batch.delete(key.encode())

    def compact(self) -> None:
        self.db.compact_range()

    def close(self) -> None:
        self.db.close()
