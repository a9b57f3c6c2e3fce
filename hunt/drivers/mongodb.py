import pymongo


class Store:
    def __init__(self) -> None:
        self.pairs = pymongo.MongoClient("127.0.0.1", journal=True).db.pairs

    def get(self, key: str) -> str | None:
        return (self.pairs.find_one(key) or {}).get("v")

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            self.pairs.replace_one({"_id": key}, {"v": value}, upsert=True)

    def compact(self) -> None:
        self.pairs.database.client.admin.command("fsync")
