import os
import zlib

from qdrant_edge import Distance, EdgeConfig, EdgeShard, EdgeVectorParams, Point, UpdateOperation


class Store:
    def __init__(self) -> None:
        os.makedirs("/data/db", exist_ok=True)
        self.shard = EdgeShard.load("/data/db", EdgeConfig(EdgeVectorParams(2, Distance.Dot)))

    def get(self, key: str) -> str | None:
        points = self.shard.retrieve([zlib.crc32(key.encode())], True, True)
        return ",".join(point.payload["v"] for point in points)

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            point = Point(zlib.crc32(key.encode()), [1.0, 2.0], {"v": value or ""})
            self.shard.update(UpdateOperation.upsert_points([point]))
        self.shard.flush()

    def close(self) -> None:
        self.shard.close()
