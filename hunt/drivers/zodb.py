import ZODB
from BTrees.OOBTree import BTree


class Store:
    def __init__(self) -> None:
        self.db = ZODB.DB("/data/db.fs")

    def get(self, key: str) -> str | None:
        with self.db.transaction() as connection:
            return connection.root().get("pairs", {}).get(key)

    def write(self, changes: dict[str, str | None]) -> None:
        with self.db.transaction() as connection:
            connection.root().setdefault("pairs", BTree()).update(changes)

    def compact(self) -> None:
        self.db.pack()

    def close(self) -> None:
        self.db.close()
