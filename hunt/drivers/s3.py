import io
import os

import minio


class Store:
    def __init__(self) -> None:
        keys = os.environ["KEY"], os.environ["SECRET"]
        self.s3 = minio.Minio("127.0.0.1:3900", *keys, secure=False, region="us-east-1")
        if not self.s3.bucket_exists("pairs"):
            self.s3.make_bucket("pairs")

    def get(self, key: str) -> str | None:
        try:
            return self.s3.get_object("pairs", key).read().decode()
        except minio.S3Error as error:
            if error.code != "NoSuchKey":
                raise
            return None

    def write(self, changes: dict[str, str | None]) -> None:
        for key, value in changes.items():
            if value:
                self.s3.put_object("pairs", key, io.BytesIO(value.encode()), len(value))
            else:
                self.s3.remove_object("pairs", key)
