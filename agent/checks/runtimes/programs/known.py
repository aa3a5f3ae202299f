"""A heap of known make-up. Each line that is marked `holds` keeps 16 MiB."""

import asyncio
import ctypes
import json
import os
import sys
import threading
from collections.abc import Iterator

from jemalloc_prof import label, pprof

SIZE = 16 << 20
# What a bytes object takes beyond its contents.
HEADER = sys.getsizeof(b"")
kept: list[object] = []
slots: list[object] = [None] * (SIZE // 208)
native = ctypes.CDLL(os.path.abspath("native.so"))


def block() -> int:
    return SIZE - HEADER


def small_objects() -> None:
    """Python rounds these to 208 bytes, and jemalloc to 224."""
    for at in range(len(slots)):
        slots[at] = bytes(200 - HEADER)  # holds small_objects


class Catalog:
    def load(self) -> None:
        kept.append(bytes(block()))  # holds Catalog.load

    @classmethod
    def open(cls) -> None:
        kept.append(lambda: cls)
        kept.append(bytes(block()))  # holds Catalog.open


class Shop(Catalog):
    pass


def größe() -> None:
    kept.append(bytes(block()))  # holds größe


def produce() -> Iterator[bytes]:
    yield b""
    yield bytes(block())  # holds produce


def consume() -> None:
    kept.extend(produce())


def in_thread() -> None:
    kept.append(bytes(block()))  # holds in_thread


def without_gil() -> None:
    native.native_hold(SIZE)  # holds without_gil


def call_through_c() -> None:
    native.native_call_back(ctypes.CFUNCTYPE(None)(without_gil))


def parse(text: str) -> None:
    kept.append(json.loads(text))  # holds parse


def deep(levels: int) -> None:
    if levels > 0:
        # By way of C, so that each level has native frames.
        list(map(deep, [levels - 1]))
    else:
        kept.append(bytes(block()))  # holds deep


async def fetch() -> None:
    await asyncio.sleep(0)
    kept.append(bytes(block()))


async def serve(tenant: str) -> None:
    with label("tenant", "nobody"), label("route", "/cart"), label("tenant", tenant):
        await asyncio.sleep(0)
        await asyncio.create_task(fetch())
    await fetch()


async def serve_all() -> None:
    await asyncio.gather(serve("acme"), serve("glöbex"))


def in_child() -> None:
    kept.append(bytes(block()))  # holds in_child


def main() -> None:
    blocks = sys.getallocatedblocks()
    for _ in range(1_000_000):
        bytes(400)
    assert abs(sys.getallocatedblocks() - blocks) < 100, "Python has lost count"
    small_objects()
    Shop().load()
    Shop.open()
    größe()
    consume()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    call_through_c()
    parse('"' + "x" * (SIZE - 100) + '"')
    deep(100)
    asyncio.run(serve_all())
    with open("own.pb.gz", "wb") as file:
        file.write(pprof())
    if os.fork() == 0:
        in_child()
        os._exit(0)
    os.wait()
    # What is live now is what the profile is to show.
    os._exit(0)


main()
