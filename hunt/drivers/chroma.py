import chromadb


class Store:
    def __init__(self) -> None:
        self.client = chromadb.PersistentClient(
            "/data/db", chromadb.Settings(anonymized_telemetry=False)
        )
        # The index of vectors is saved after this many writes. The default is 1,000.
        often = {"hnsw": {"sync_threshold": 10}}
        self.pairs = self.client.get_or_create_collection(
            "pairs", configuration=often, embedding_function=None
        )

    def get(self, key: str) -> str | None:
        found = self.pairs.get(key, include=["documents", "embeddings"])
        return found["documents"][0] if found["ids"] else None

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            if value:
                self.pairs.upsert(key, [1.0, len(value)], documents=value)
            else:
                self.pairs.delete(key)

    def close(self) -> None:
        self.client.close()
