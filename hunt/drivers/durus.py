from durus.connection import Connection
from durus.file_storage import FileStorage


class Store:
    def __init__(self) -> None:
        self.db = Connection(FileStorage("/data/db", repair=True))

    def get(self, key: str) -> str | None:
        return self.db.get_root().get(key)

    def write(self, changes: dict[str, str | None]) -> None:
        self.db.get_root().update(changes)
        self.db.commit()

    def compact(self) -> None:
        self.db.pack()

    def close(self) -> None:
        self.db.get_storage().close()
