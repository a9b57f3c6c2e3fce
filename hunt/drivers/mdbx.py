from mdbx import Env


class Store:
    def __init__(self) -> None:
        self.db = Env("/data/db")

    def get(self, key: str) -> str | None:
        return (self.db.get(key.encode()) or b"").decode()

    def write(self, changes: dict[str, str | None]) -> None:
        with self.db.rw_transaction() as transaction:
            pairs = transaction.open_map()
            for key, value in changes.items():
                pairs.put(transaction, key.encode(), (value or "").encode())
            transaction.commit()

    def close(self) -> None:
        self.db.close()
