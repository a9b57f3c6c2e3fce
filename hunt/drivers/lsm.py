from lsm import LSM, SAFETY_FULL


class Store:
    def __init__(self) -> None:
        self.db = LSM("/data/db", write_safety=SAFETY_FULL)

    def get(self, key: str) -> str | None:
        return self.db[key].decode() if key in self.db else None

    def write(self, changes: dict[str, str | None]) -> None:
        with self.db.transaction():
            for key, value in changes.items():
                self.db.insert(key, value) if value else self.db.delete(key)

    def compact(self) -> None:
        self.db.flush()
        self.db.checkpoint(0)

    def close(self) -> None:
        self.db.close()
