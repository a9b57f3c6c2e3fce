from arro3.core import Array, DataType, Table
from deltalake import DeltaTable, Field, QueryBuilder, Schema, write_deltalake


class Store:
    """A table that only grows, so keys are neither overwritten nor deleted."""

    def __init__(self) -> None:
        schema = Schema([Field("k", "string"), Field("v", "string")])
        self.table = DeltaTable.create("/data/db", schema, mode="ignore")
        self.pairs: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        if not self.pairs:
            for rows in QueryBuilder().register("t", self.table).execute("select k, v from t"):
                self.pairs.update(zip(rows["k"].to_pylist(), rows["v"].to_pylist(), strict=True))
        return self.pairs.get(key)

    def write(self, changes: dict[str, str | None]) -> None:
        self.pairs = {}
        keys, values = (Array(list(it), DataType.string()) for it in (changes, changes.values()))
        write_deltalake(self.table, Table.from_pydict({"k": keys, "v": values}), mode="append")

    def close(self) -> None:
        del self.table
