"""What Python's own deallocators of lists and dicts do must also be done with ours in front."""

import threading
import time
from collections.abc import Callable
from typing import Any

kept: list[bytes] = []


class Rows(list[Any]):
    pass


class Closing:
    def __del__(self) -> None:
        kept.append(bytes(16 << 20))


class Endless:
    def __del__(self, sleep: Any = time.sleep) -> None:
        started.set()
        while True:
            sleep(0)


def nest() -> None:
    wraps: list[Callable[[Any], Any]] = [lambda it: [it], lambda it: {"next": it}, lambda it: Rows([it])]
    for wrap in wraps:
        nested: Any = None
        for _ in range(100_000):
            nested = wrap(nested)
        del nested


def release(kind: type) -> None:
    [{"item": kind()}]  # noqa: B018


threading.stack_size(4 << 20)
thread = threading.Thread(target=nest)
thread.start()
thread.join()
release(Closing)
# Python ends this thread from inside the deallocators.
started = threading.Event()
threading.Thread(target=release, args=[Endless], daemon=True).start()
started.wait()
