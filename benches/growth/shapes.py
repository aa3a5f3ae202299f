"""What the programs do, and what is true of them.

A shape is a function that adds steps to a `Run`, and calls `leak` if it is one. `SHAPES`, at the end, says on which
programs and containers each is played. Another file can import from this one, and have a `SHAPES` of its own.

| Container | Rust | C++ | Python | redis |
|---|---|---|---|---|
| vec, deque, string | Vec, VecDeque, String | vector, deque, string | list, deque, str | |
| hash | HashMap | unordered_map | dict | A hash |
| tree | BTreeMap | map | OrderedDict | |
| Others | mpsc, tokio | mmap, threads | | list, set, keys, keys:TTL_MS |

With `+box` each value is an allocation of its own. Without, it is 128 bytes inline, or in Python a reference.
"""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

KIB, MIB = 1 << 10, 1 << 20
LEAST, MOST = 10 * MIB, 200 * MIB
TICK = 0.04

# Bytes so far, by seconds since the start.
Curve = Callable[[float], float]


class Step(NamedTuple):
    """A line of a plan. A program prints `ready PROCESS PID` as it begins, and `late` when it is 2 s behind."""

    at: float
    # add, take (the oldest), touch (for an LRU), replace (at random), sweep (replace in turn), reserve, clear or drop
    verb: str
    store: str
    container: str
    # load_catalog, handle_request, keep_record, fill_cache or refresh_entry. redis has its own.
    owner: str
    entries: int
    size: int
    # Chooses the call stack.
    path: int = 0
    # Only C++ and Python have labels, and further processes.
    tenant: str = "-"


class Leak(NamedTuple):
    # A pattern for the owner's name, or a part of RSS.
    owner: str | None
    part: str | None
    process: int
    tenant: str | None
    grown: Curve
    since: float


class Run:
    """One seed of one shape: its parameters, its plans by process, and its truth."""

    def __init__(self, program: str, container: str, seed: str) -> None:
        self.program, self.container = program, container
        self.random = random.Random(seed)
        self.between = self.random.uniform
        last = self.between(13, 30)
        self.first = max(8, last * self.between(0.5, 0.7))
        self.asks = [self.first, self.first + (last - self.first) * self.between(0.35, 0.65), last]
        self.end = last + 5
        self.amount = self.spread(LEAST, MOST)
        # Enough objects for a smooth curve, and few enough for an idle CPU.
        self.size = int(self.spread(max(256, self.amount / 40_000), 32 * KIB))
        if program == "redis":
            self.size = int(self.spread(KIB, 4 * KIB))
        if container in ("mmap", "threads"):
            self.size = 4 * KIB * int(self.spread(32, 128))
        self.plans: dict[int, list[Step]] = {}
        self.truth: Leak | None = None
        self.surroundings()

    def spread(self, low: float, high: float) -> float:
        return math.exp(self.between(math.log(low), math.log(high)))

    def surroundings(self) -> None:
        catalog = ramp(self.spread(4 * MIB, 48 * MIB), self.between(0.1, 0.6))
        size = int(self.spread(KIB, 8 * KIB))
        self.flow("add", catalog, store="catalog", container="hash+box", owner="load_catalog", size=size)
        kind = "set" if self.program == "redis" else "deque+box"
        churn: dict[str, Any] = {"store": "churn", "container": kind, "owner": "handle_request", "size": 4000}
        self.turnover(line(self.spread(MIB, 12 * MIB)), self.between(0.05, 0.3), **churn)

    def entry_bytes(self, container: str, size: int) -> int:
        """Roughly what an entry takes, without a container's spare capacity."""
        if container.endswith("+box"):
            return size + {"hash+box": 48, "tree+box": 64}.get(container, 16)
        if container not in ("vec", "deque", "hash", "tree", "mpsc", "tokio"):
            return size
        if self.program == "cpython":
            return 72 if container == "hash" else 8
        return {"hash": 144, "tree": 168}.get(container, 128)

    def flow(self, verb: str, curve: Curve, process: int = 0, paths: int = 1, **fields: Any) -> None:
        """Does `verb` to as many bytes as `curve` says. `fields` are those of `Step`."""
        step = Step(0, verb, "main", self.container, "keep_record", 0, self.size)._replace(**fields)
        each, done = self.entry_bytes(step.container, step.size), 0
        for tick in range(int(self.end / TICK)):
            if (due := int(curve(tick * TICK) / each)) > done:
                path = paths + self.random.randrange(paths)
                self.plans.setdefault(process, []).append(step._replace(at=tick * TICK, entries=due - done, path=path))
                done = due

    def once(self, at: float, verb: str, entries: int = 0) -> None:
        self.plans[0].append(Step(at, verb, "main", self.container, "keep_record", entries, self.size, 1))

    def turnover(self, added: Curve, life: float, **fields: Any) -> None:
        self.flow("add", added, **fields)
        self.flow("take", lambda t: added(max(0, t - life)), **fields)

    def level(self, held: Curve, rate: float, **fields: Any) -> None:
        """Keeps `held` bytes in a queue, through which a further `rate` bytes a second pass."""
        levels = [0.0] + [held(tick * TICK) for tick in range(int(self.end / TICK))]
        added = [0.0]
        for before, after in zip(levels, levels[1:], strict=False):
            added.append(added[-1] + max(0, after - before) + rate * TICK)
        self.flow("add", lambda t: added[round(t / TICK) + 1], **fields)
        self.flow("take", lambda t: added[round(t / TICK) + 1] - held(t), **fields)

    def leak(self, form: Curve = float, since: float = 0, process: int = 0, tenant: str | None = None) -> Curve:
        """Declares that keep_record grows as `form` does, and returns that curve in bytes."""
        first, middle, last = map(form, self.asks)
        scale = min(max(self.amount / middle, LEAST / first), MOST / last)

        def grown(t: float) -> float:
            return scale * form(t)

        part = {"mmap": "other", "threads": "stacks"}.get(self.container)
        owner = REDIS_OWNERS[self.container] if self.program == "redis" else "keep_record"
        self.truth = Leak(None if part else owner, part, process, tenant, grown, since)
        return grown

    def fill_time(self) -> float:
        return self.first * self.between(0.1, 0.6)

    def period(self) -> float:
        return self.first / self.between(2.05, 5)

    def noise(self, pace: float) -> Curve:
        """Wanders between 0 and 1, to a new value every `pace` seconds."""
        knots = [self.random.random() for _ in range(int(self.end / pace) + 2)]
        return lambda t: knots[int(t / pace)] * (1 - t / pace % 1) + knots[int(t / pace) + 1] * (t / pace % 1)


REDIS_OWNERS = {"list": r"lp[A-Z]\w+|_*quicklist\w+", "keys": r"create\w*Object|dbAdd"}


def line(rate: float) -> Curve:
    return lambda t: rate * t


def ramp(amount: float, seconds: float) -> Curve:
    return lambda t: amount * min(1, t / seconds)


# Leaks


def grows(run: Run) -> None:
    run.flow("add", run.leak())


def backlog(run: Run) -> None:
    grown, taken = run.leak(), run.between(0.05, 0.87)
    run.flow("add", lambda t: grown(t) / (1 - taken))
    run.flow("take", lambda t: grown(t) / (1 - taken) * taken)


def small_objects(run: Run) -> None:
    run.flow("add", run.leak(), size=int(run.spread(40, 128)))


def many_stacks(run: Run) -> None:
    run.flow("add", run.leak(), paths=int(run.spread(16, 512)))


def one_process(run: Run) -> None:
    processes = run.random.randint(3, 5)
    for process in range(1, processes):
        run.flow("add", ramp(run.spread(4 * MIB, 40 * MIB), run.between(0.2, 2)), process, store="warm")
    leaker = run.random.randrange(1, processes)
    run.flow("add", run.leak(process=leaker), leaker)


def one_tenant(run: Run) -> None:
    for tenant in "abcde"[: run.random.randint(3, 5)]:
        life = run.fill_time()
        run.turnover(line(run.spread(4 * MIB, 40 * MIB) / life), life, store=tenant, tenant=tenant)
    run.flow("add", run.leak(tenant="b"), tenant="b")


def late(run: Run) -> None:
    since = run.first * run.between(0.5, 0.8)
    run.flow("add", run.leak(lambda t: max(0, t - since), since))


def bursts(run: Run) -> None:
    period, duty = run.first / run.between(3, 8), run.between(0.05, 0.3)
    starts = [period * (n + run.between(0, 0.5)) for n in range(int(run.end / period) + 1)]
    run.flow("add", run.leak(lambda t: sum(min(1, max(0, (t - start) / (period * duty))) for start in starts)))


def beside_requests(run: Run) -> None:
    grows(run)
    held, noise = run.spread(4 * MIB, 60 * MIB), run.noise(run.between(0.2, 1))
    run.level(lambda t: held * (0.5 + noise(t)), held / run.between(0.5, 2), store="requests")


def beside_cache(run: Run) -> None:
    grows(run)
    life = run.fill_time()
    cache: dict[str, Any] = {"store": "cache", "container": "hash+box", "owner": "fill_cache", "size": 8000}
    run.turnover(line(run.spread(LEAST, MOST) / life), life, **cache)


# Not leaks


def start_up(run: Run) -> None:
    run.flow("add", ramp(run.amount, run.between(0.3, 1.5)))


def filled(run: Run) -> None:
    # With a power above 1 it slows down, as a cache does whose hits rise.
    seconds, power = run.fill_time(), run.random.choice([1, 1, 2])
    run.flow("add", lambda t: run.amount * (1 - max(0, 1 - t / seconds) ** power))


def presized(run: Run) -> None:
    run.once(0, "reserve", int(run.amount / run.entry_bytes(run.container, run.size)))
    filled(run)


def ttl(run: Run) -> None:
    life = run.fill_time()
    if run.program == "redis":
        run.flow("add", line(run.amount / life), container=f"keys:{life * 1000:.0f}")
    else:
        run.turnover(line(run.amount / life), life)


def lru(run: Run) -> None:
    seconds = run.fill_time()
    misses = run.amount / seconds * run.between(0.1, 1)
    full = ramp(run.amount, seconds)
    run.flow("add", lambda t: full(t) + misses * max(0, t - seconds))
    run.flow("take", lambda t: misses * max(0, t - seconds))
    run.flow("touch", lambda t: 2 * misses * max(0, t - seconds))


def full_queue(run: Run) -> None:
    run.level(ramp(run.amount, run.fill_time()), run.amount / run.spread(2, 20))


def moving_queue(run: Run) -> None:
    noise, swing = run.noise(run.first / run.between(5, 12)), run.between(0.3, 0.9)
    start = ramp(run.amount, 1)
    run.level(lambda t: start(t) * (1 - swing * noise(t)), run.amount / run.spread(3, 20))


def batches(run: Run, flush: str) -> None:
    period = run.period()
    run.flow("add", line(run.amount / period))
    for n in range(1, int(run.end / period) + 1):
        run.once(n * period, flush)


def batch_cleared(run: Run) -> None:
    batches(run, "clear")


def batch_dropped(run: Run) -> None:
    batches(run, "drop")


def daily(run: Run) -> None:
    period, swing, phase = run.period(), run.between(0.3, 0.9), run.random.random()
    start = ramp(run.amount, 0.5)
    run.level(lambda t: start(t) * (1 - swing * math.cos(math.pi * (t / period + phase)) ** 2), run.amount / period / 4)


def refreshed(run: Run) -> None:
    loaded, rate = run.between(0.3, 1.5), run.amount / run.first / run.spread(0.3, 3)
    run.flow("add", ramp(run.amount, loaded), owner="fill_cache")
    verb = run.random.choice(["sweep", "replace"])
    run.flow(verb, lambda t: rate * max(0, t - loaded), owner="refresh_entry")


def in_flight(run: Run) -> None:
    noise, start = run.noise(run.between(0.3, 1)), ramp(run.amount, 0.5)
    run.level(lambda t: start(t) * (0.6 + 0.4 * noise(t)), run.amount / run.between(1, 3))


# A program is the stem of a .cpp or .py file beside this table's, or one of the four here.
SHAPES: dict[Callable[[Run], None], dict[str, str]] = {
    grows: {
        "rust": "vec vec+box hash hash+box string deque",
        "cxx": "vec vec+box hash tree+box string mmap threads",
        "cpython": "vec vec+box hash hash+box string",
        "redis": "list keys",
    },
    backlog: {
        "rust": "deque deque+box mpsc mpsc+box tokio tokio+box",
        "cxx": "deque deque+box",
        "cpython": "deque+box",
        "redis": "list",
    },
    small_objects: {"cxx": "tree+box", "cpython": "deque+box"},
    many_stacks: {"rust": "hash+box", "cxx": "deque+box", "cpython": "vec+box"},
    one_process: {"cxx": "hash+box", "cpython": "vec+box"},
    one_tenant: {"cxx": "hash+box", "cpython": "deque+box"},
    late: {"rust": "vec hash+box", "cxx": "mmap", "redis": "list"},
    bursts: {"rust": "vec+box", "cxx": "vec", "cpython": "hash+box"},
    beside_requests: {"rust": "deque+box", "cpython": "hash+box"},
    beside_cache: {"cxx": "deque+box"},
    start_up: {"rust": "vec", "cpython": "hash+box"},
    filled: {"rust": "hash hash+box", "cxx": "hash+box mmap threads", "cpython": "hash hash+box"},
    presized: {"rust": "hash", "cxx": "hash+box"},
    ttl: {"rust": "hash+box", "cpython": "hash+box", "redis": "keys"},
    lru: {"rust": "tree+box", "cxx": "tree+box", "cpython": "tree+box"},
    full_queue: {"rust": "deque tokio+box", "cxx": "deque", "redis": "list"},
    moving_queue: {"rust": "mpsc+box", "cxx": "deque+box", "redis": "list"},
    batch_cleared: {"rust": "vec vec+box"},
    batch_dropped: {"rust": "vec", "cxx": "vec vec+box", "cpython": "vec+box"},
    daily: {"rust": "hash+box", "cxx": "tree+box", "cpython": "deque+box"},
    refreshed: {"rust": "hash+box", "cxx": "hash+box", "cpython": "hash+box"},
    in_flight: {"rust": "tokio+box", "cxx": "hash+box"},
}
