import sys

import persistqueue

queue = persistqueue.Queue("/data/queue", tempdir="/data", chunksize=10)
for verb, *words in map(str.split, sys.stdin):
    answer = "nil"
    if verb == "push":
        queue.put(words[0])
        answer = "ok"
    elif not queue.empty():
        answer = queue.get_nowait()
        queue.task_done()
    print(answer, flush=True)
