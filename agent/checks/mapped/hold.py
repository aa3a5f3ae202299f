"""Holds about 400 MiB in the library that is named, for two seconds."""

import sys
import time

ROWS = 50_000_000

if sys.argv[1] == "pyarrow":
    import pyarrow as pa

    held = [pa.repeat(n, ROWS // 10) for n in range(10)]
elif sys.argv[1] == "polars":
    import polars as pl

    held = [pl.int_range(n, n + ROWS // 10, eager=True) for n in range(10)]
elif sys.argv[1] == "duckdb":
    import duckdb

    held = duckdb.connect()
    held.execute(f"CREATE TABLE numbers AS SELECT hash(range) FROM range({ROWS})")
else:
    import mmap

    def fill_buffer():
        buffer = mmap.mmap(-1, 8 * ROWS, flags=mmap.MAP_PRIVATE)
        buffer[::4096] = bytes(len(buffer[::4096]))
        return buffer

    held = fill_buffer()
time.sleep(2)
