"""Plays plans on Python's containers, each in a process of its own. `Step` in shapes.py has the format."""

import ctypes
import os
import random
import sys
import time
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from itertools import repeat


class Store:
    """Only the container that the steps name is used. Keys run from `first` to `next`."""

    def __init__(self) -> None:
        self.vec: list[bytes] = []
        self.deque: deque[bytes] = deque()
        self.hash: dict[int, bytes] = {}
        self.tree: OrderedDict[int, bytes] = OrderedDict()
        self.string = ""
        self.first = self.next = self.turn = 0


def apply(store: Store, verb: str, kind: str, count: int, size: int) -> None:
    """Has no comprehension or helper that allocates, since that would be the owner."""
    length = max(size - sys.getsizeof(b""), 2)
    values = map(bytes.__mul__, repeat(b"x", count), repeat(length)) if kind.endswith("+box") else repeat(b"", count)
    held = store.next - store.first
    match verb, kind.removesuffix("+box"):
        case "add", "vec":
            store.vec.extend(values)
        case "add", "deque":
            store.deque.extend(values)
        case "add", "hash":
            store.hash.update(enumerate(values, store.next))
        case "add", "tree":
            store.tree.update(enumerate(values, store.next))
        case "add", "string":
            # With one reference, it grows by realloc.
            string, store.string = store.string, ""
            string += "x" * (size * count)
            store.string = string
        case "take", "deque":
            for _ in range(count):
                store.deque.popleft()
        case "take", "hash":
            for key in range(store.first, store.first + count):
                del store.hash[key]
        case "take", "tree":
            for _ in range(count):
                store.tree.popitem(last=False)
        case "touch", "tree":
            for key in random.choices(range(store.first, store.next), k=count):
                if key in store.tree:
                    store.tree.move_to_end(key)
        case "sweep" | "replace", "hash":
            for value in values:
                store.turn += 1
                store.hash[store.turn % held if verb == "sweep" else random.randrange(held)] = value
        case "clear" | "drop", "vec":
            store.vec.clear()
        case _:
            raise ValueError(f"cannot {verb} {kind}")
    store.next += count * (verb == "add")
    store.first += count * (verb == "take")


def owner(name: str) -> Callable[..., None]:
    names = {"co_name": name} | ({"co_qualname": name} if sys.version_info >= (3, 11) else {})
    return types.FunctionType(apply.__code__.replace(**names), globals())  # type: ignore[arg-type]


def route(path: int, work: Callable[..., None], *arguments: object) -> None:
    """Each `path` gives another call stack, by its lines."""
    if path <= 1:
        work(*arguments)
    elif path % 2:
        route(path // 2, work, *arguments)
    else:
        route(path // 2, work, *arguments)


def main() -> None:
    random.seed(0)
    agent = ctypes.CDLL(None)
    names = "load_catalog", "handle_request", "keep_record", "fill_cache", "refresh_entry"
    owners = {name: owner(name) for name in names}
    stores: defaultdict[str, Store] = defaultdict(Store)
    process = len(sys.argv) - 2
    while process > 0 and os.fork() != 0:
        process -= 1
    os.write(1, f"ready {process} {os.getpid()}\n".encode())
    start = time.monotonic()
    with open(sys.argv[process + 1]) as plan:
        for at, verb, store, kind, name, count, size, path, tenant in map(str.split, plan):
            early = start + float(at) - time.monotonic()
            if early > 0:
                time.sleep(early)
            elif early < -2:
                print("late", flush=True)
            if tenant != "-":
                agent.je_prof_push_label(b"tenant", tenant.encode())
            route(int(path), owners[name], stores[store], verb, kind, int(count), int(size))
            if tenant != "-":
                agent.je_prof_pop_entry()


main()
