"""A log of keys and values that can be closed and opened again, with the flaw that FLAW names."""

import os
import sys
import time
import zlib

FLAWS, STARTED_AS = os.environ["FLAW"].split("+"), os.getpid()
pairs: dict[str, str] = {}
opens = 0


def open_log() -> int:
    global opens
    opens += 1
    log, end = os.open("/data/log", os.O_RDWR), 0
    if "fails-in-fork" in FLAWS and os.getpid() != STARTED_AS:
        sys.exit("this is a fork")
    if not ("cache" in FLAWS or "late-cache" in FLAWS and opens > 10):
        pairs.clear()
    *lines, torn = os.pread(log, 1 << 20, 0).decode("latin1").split("\n")
    for line in lines:
        check, _, record = line.partition(" ")
        if check != str(zlib.crc32(record.encode())):
            break
        key, value = record.split()
        pairs[key], end = value, end + len(line) + 1
    if torn and ("hangs" in FLAWS or "slow" in FLAWS and len(pairs) == 1):
        time.sleep(1000 if "hangs" in FLAWS else 8)
    os.lseek(log, 0, os.SEEK_END)
    os.ftruncate(log, end)
    if "stale-offset" not in FLAWS:
        os.lseek(log, end, os.SEEK_SET)
    return log


log = open_log()
for verb, *words in map(str.split, sys.stdin):
    if verb == "put":
        record = " ".join(words)
        os.write(log, f"{zlib.crc32(record.encode())} {record}\n".encode())
        if "no-sync" not in FLAWS:
            os.fsync(log)
        pairs[words[0]] = words[1]
    elif verb == "open":
        log = open_log()
    elif verb == "close" and "keeps-file" not in FLAWS:
        os.close(log)
    print(pairs.get(words[0], "nil") if verb == "get" else "ok", flush=True)
