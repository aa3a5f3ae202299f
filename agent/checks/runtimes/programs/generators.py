"""Labels in generators. Each call of `hold` keeps 1 MiB under the label `at`."""

import asyncio
import os
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager

from jemalloc_prof import label

kept: list[bytes] = []


def hold(at: str) -> None:
    with label("at", at):
        kept.append(bytes(1 << 20))


def rows(name: str) -> Generator[None, None, None]:
    with label("job", name):
        hold(f"{name} begins")
        try:
            with ExitStack():
                yield
        finally:
            hold(f"{name} goes on")
        yield from [None]
    hold(f"{name} ends")


def stacked() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(job("stacked"))
        hold("in a stack")
        yield


@contextmanager
def job(name: str) -> Iterator[None]:
    with label("job", name):
        yield


@asynccontextmanager
async def async_job(name: str) -> AsyncIterator[None]:
    with label("job", name):
        yield


async def in_task(at: str) -> None:
    hold(at)


async def stream() -> AsyncIterator[None]:
    with label("job", "stream"):
        yield
        await asyncio.sleep(0)
        hold("stream goes on")
    with label("job", "fetch"):
        await asyncio.create_task(in_task("stream's task"))
    yield


async def consume() -> None:
    async for _ in stream():
        hold("stream's caller")
        await asyncio.create_task(in_task("caller's task"))
    async with async_job("managed"):
        await asyncio.create_task(in_task("async manager"))


first, second = rows("first"), rows("second")
with label("job", "caller"):
    next(first)
    hold("caller")
next(second)
hold("between")
with label("job", "later"):
    list(first)
    hold("later")
list(second)
for _ in stacked():
    hold("stack's caller")
with job("managed"):
    hold("manager")
asyncio.run(consume())
hold("last")
os._exit(0)
