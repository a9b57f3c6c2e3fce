import lancedb
import pyarrow


class Store:
    def __init__(self) -> None:
        schema = pyarrow.schema({"k": pyarrow.string(), "v": pyarrow.string()})
        self.table = lancedb.connect("/data/db").create_table("t", schema=schema, exist_ok=True)
        self.rows = self.table.to_arrow().to_pylist()

    def get(self, key: str) -> str | None:
        self.rows = self.rows or self.table.to_arrow().to_pylist()
        return ",".join(row["v"] for row in self.rows if row["k"] == key)

    def write(self, changes: dict[str, str | None]) -> None:
        self.rows = []
        upsert = self.table.merge_insert("k").when_matched_update_all()
        rows = [{"k": key, "v": value or ""} for key, value in changes.items()]
        upsert.when_not_matched_insert_all().execute(rows)

    def compact(self) -> None:
        self.table.optimize()

    def close(self) -> None:
        del self.table
