"""Commands for `crashfarm check`, each in any size. All replace their files safely."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

MIB = 1 << 20


def replace(path: Path, pieces: Iterable[bytes]) -> None:
    with open(temporary := f"{path}.new", "wb", buffering=0) as file:
        file.writelines(pieces)
        os.fsync(file.fileno())
    os.rename(temporary, path)


def main() -> None:
    what, size, file = sys.argv[1], int(sys.argv[2]), Path("file")
    many = [Path(f"{it % 100}/{it}") for it in range(size if what in ["files", "among"] else 0)]
    if "--prepare" in sys.argv:
        replace(file, (os.urandom(MIB) for _ in range(size)) if what == "bytes" else [b"old"])
        for path in many:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(b"old\n" * 100)
    elif what == "files":
        for path in many:
            replace(path, [b"new\n" * 100])
    elif what == "bytes":
        with file.open("rb") as old:
            replace(file, (old.read(MIB).upper() for _ in range(size)))
    else:
        replace(file, [b"a short line\n"] * (size if what == "calls" else 1))


if __name__ == "__main__":
    main()
