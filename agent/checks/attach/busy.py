"""Threads that allocate, wait and check their results. Each counts its rounds in the file."""

import asyncio
import json
import os
import sys
import threading
import time
import zlib

counts = os.open(sys.argv[1], os.O_WRONLY)
kept = []


def keep_orders():
    kept.append(bytes(bytearray(100_000)))
    del kept[:-200]


def work(index, pause):
    for done in range(1, 1 << 62):
        value = [{"id": n, "name": str(n) * 20} for n in range(200)]
        if json.loads(zlib.decompress(zlib.compress(json.dumps(value).encode()))) != value:
            os.abort()
        keep_orders()
        pause()
        os.pwrite(counts, done.to_bytes(8, "little"), 8 * index)


threading.Thread(target=work, args=(2, lambda: time.sleep(0.01)), daemon=True).start()
loop = asyncio.new_event_loop()
work(1, lambda: loop.run_until_complete(asyncio.sleep(0.005)))
