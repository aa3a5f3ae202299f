"""Objects of each type that has a free list. `drop` makes and frees them, and only `keep` keeps any."""

import contextvars
import gc
import os
import sys
from collections.abc import Callable
from typing import Any

COUNT = 20_000


class Account:
    def close(self) -> None:
        pass


account = Account()
MAKERS: dict[str, Callable[[int], Any]] = {
    "dict": lambda n: {"user": n, "hits": n},
    "tuple": lambda n: (n, n, n),
    "list": lambda n: [n, n],
    "float": lambda n: n / 3,
    "int": lambda n: n << 20,
    "complex": lambda n: n * 1j,
    "slice": lambda n: slice(n, n),
    "range": lambda n: range(n),
    "method": lambda _: account.close,
    "context": lambda _: contextvars.copy_context(),
}


def drop(make: Callable[[int], Any]) -> None:
    make(7)


def keep(make: Callable[[int], Any]) -> Any:
    return make(7)


def outgrow() -> dict[str, int]:
    """Its first keys go to a free list, and no dict dies."""
    grown = {"a": 1}
    grown["b"] = grown["c"] = grown["d"] = grown["e"] = grown["f"] = 1
    return grown


def keep_after_growth() -> dict[str, int]:
    return {"a": 1}


def fill(slots: list[Any]) -> None:
    for at in range(COUNT):
        slots[at] = (at / 3, [])


def replace(slots: list[Any]) -> None:
    for at in range(COUNT):
        slots[at] = None
        slots[at] = (at / 7, [])


def main() -> None:
    kept = []
    for name, make in MAKERS.items():
        make.__code__ = make.__code__.replace(
            **{"co_qualname" if sys.version_info >= (3, 11) else "co_name": name}  # type: ignore[arg-type]
        )
        for at in range(COUNT):
            drop(make)
            kept.append(keep(make))
            # A full collection starts the lists again.
            if at == COUNT // 2:
                gc.collect()
    for _ in range(COUNT):
        kept.append(outgrow())
        kept.append(keep_after_growth())
    slots: list[Any] = [None] * COUNT
    fill(slots)
    replace(slots)
    for name, value in (*((name, make(7)) for name, make in MAKERS.items()), ("small", {"a": 1})):
        print(name, COUNT * sys.getsizeof(value), flush=True)
    os._exit(0)


main()
