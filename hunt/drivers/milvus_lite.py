from milvus_lite import CollectionSchema, DataType, FieldSchema, MilvusLite

FIELDS = [
    FieldSchema("k", DataType.VARCHAR, is_primary=True, max_length=64),
    FieldSchema("v", DataType.VARCHAR, max_length=65535),
    FieldSchema("vector", DataType.FLOAT_VECTOR, dim=2),
]


class Store:
    def __init__(self) -> None:
        self.db = MilvusLite("/data/db")
        if not self.db.has_collection("pairs"):
            self.db.create_collection("pairs", CollectionSchema(FIELDS))
        self.pairs = self.db.get_collection("pairs")
        self.pairs.load()

    def get(self, key: str) -> str | None:
        return ",".join(row["v"] for row in self.pairs.get([key]))

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            if value:
                self.pairs.upsert([{"k": key, "v": value, "vector": [1.0, 2.0]}])
            else:
                self.pairs.delete([key])
        self.pairs.flush()

    def close(self) -> None:
        self.db.close()
