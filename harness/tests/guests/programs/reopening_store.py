"""A log of keys and values that can be closed and opened again, with the flaw that FLAW names."""

import os
import sys
import time
import zlib

FLAWS, STARTED_AS = os.environ["FLAW"].split("+"), os.getpid()
pairs: dict[str, str] = {}
opens, is_repaired = 0, False


def open_log() -> int:
    global opens, is_repaired
    opens += 1
    log, end = os.open("/data/log", os.O_RDWR), 0
    if "fails-in-fork" in FLAWS and os.getpid() != STARTED_AS:
        sys.exit("this is a fork")
    if not ("cache" in FLAWS or "late-cache" in FLAWS and opens > 10):
        pairs.clear()
    *lines, torn = os.pread(log, 1 << 20, 0).decode("latin1").split("\n")
    for line in lines:
        check, _, record = line.partition(" ")
        if check not in (str(zlib.crc32(record.encode())), str(hash(record))):
            break
        key, value = record.split()
        pairs[key], end = value, end + len(line) + 1
    if torn and ("hangs" in FLAWS or "slow" in FLAWS and len(pairs) == 1):
        time.sleep(1000 if "hangs" in FLAWS else 8)
    is_repaired = os.lseek(log, 0, os.SEEK_END) > end
    os.ftruncate(log, end)
    if "stale-offset" not in FLAWS:
        os.lseek(log, end, os.SEEK_SET)
    return log


log = open_log()
one_per_read = (it.decode().splitlines()[0] for it in iter(lambda: os.read(0, 65536), b""))
for verb, *words in map(str.split, one_per_read if "one-per-read" in FLAWS else sys.stdin):
    if verb == "put":
        record = " ".join(words)
        is_own = "own-hash" in FLAWS and is_repaired
        check = hash(record) if is_own else zlib.crc32(record.encode())
        os.write(log, f"{check} {record}\n".encode())
        if "no-sync" not in FLAWS:
            os.fsync(log)
        pairs[words[0]] = words[1]
    elif verb == "open":
        log = open_log()
    elif verb == "close" and "keeps-file" not in FLAWS:
        os.close(log)
    print(pairs.get(words[0], "nil") if verb == "get" else "ok", flush=True)
