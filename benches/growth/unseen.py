"""Ten more shapes, written without sight of the rules that judge them: `score.py record DIR --shapes unseen.py`.

Each is driven by uneven traffic. Its truth can be read from a graph of its owner's live bytes, up to any of its asks.
"""

import bisect
import itertools
import math
from collections.abc import Callable
from typing import Any

from shapes import MIB, MOST, TICK, Curve, Run, Step, ramp


def traffic(run: Run) -> Curve:
    """Requests so far, at about one unit a second: a slow drift, a quick jitter, and a short spike now and then."""
    drift, jitter = run.noise(run.first / run.between(2, 4)), run.noise(run.between(0.15, 0.5))
    spikes = [(at, at + run.between(0.1, 0.4)) for at in moments(run, run.between(3, 7), 0.8)]
    totals = [0.0]
    for tick in range(int(run.end / TICK)):
        t = tick * TICK
        surge = 2.5 if any(start <= t < stop for start, stop in spikes) else 1
        totals.append(totals[-1] + TICK * (0.7 + 0.6 * drift(t)) * (0.3 + 1.4 * jitter(t)) * surge)
    return lambda t: totals[min(max(0, round(t / TICK)), len(totals) - 1)]


def moments(run: Run, period: float, unevenness: float) -> list[float]:
    """When a recurring event happens. Each gap is off `period` by up to that share of it."""
    times = [0.0]
    while times[-1] < run.end:
        times.append(times[-1] + period * run.between(1 - unevenness, 1 + unevenness))
    return times[1:-1]


def act(run: Run, at: float, verb: str, store: str, entries: int = 0, size: int = 0) -> None:
    run.plans[0].append(Step(at, verb, store, run.container, "keep_record", entries, size, 1))


def stretch(start: float, seconds: float, amount: float = 1) -> Curve:
    """Goes from 0 to `amount` in `seconds` from `start`."""
    return lambda t: amount * min(1, max(0, (t - start) / seconds))


def hold(run: Run, held: Curve, passed: Curve, **fields: Any) -> None:
    """As `Run.level`, but what passes through is a curve."""
    levels = [0.0] + [held(tick * TICK) for tick in range(int(run.end / TICK))]
    rises = list(itertools.accumulate(max(0, after - before) for before, after in itertools.pairwise(levels)))
    run.flow("add", lambda t: rises[round(t / TICK)] + passed(t), **fields)
    run.flow("take", lambda t: rises[round(t / TICK)] + passed(t) - held(t), **fields)


# Leaks


def sweeper_misses(run: Run) -> None:
    """A periodic sweep expires most sessions, but never those left half open: a sawtooth whose floor rises."""
    run.amount = min(run.amount, 80 * MIB)
    grown, missed = run.leak(traffic(run)), run.between(0.2, 0.45)
    sweeps = [0.0, *moments(run, run.first / run.between(4.5, 8), 0.15)]

    def closed(t: float) -> float:
        return grown(t) * (1 - missed) / missed

    run.flow("add", grown)
    run.flow("add", closed, store="closed")
    run.flow("take", lambda t: closed(sweeps[bisect.bisect(sweeps, t) - 1]), store="closed")


def reload_pins(run: Run) -> None:
    """Each reload builds a new routing table. More often than not, a callback keeps the old one alive."""
    run.amount = min(run.amount, 80 * MIB)
    period = run.first / run.between(6.5, 10)
    starts, building = [0.0, *moments(run, period, 0.4)], period * run.between(0.1, 0.3)
    pinned: list[float] = []
    freed = False
    for generation, start in enumerate(starts[1:]):
        if freed := not freed and run.random.random() < 0.35:
            act(run, start + building + TICK, "drop", f"table{generation}")
        else:
            pinned.append(start + building)
    table = run.leak(lambda t: bisect.bisect(pinned, t))(pinned[0])
    for generation, start in enumerate(starts):
        run.flow("add", stretch(start, building, table), store=f"table{generation}")


def label_values(run: Run) -> None:
    """A metric is labelled by URL. New values get rarer, as by Heaps' law, but never run out."""
    requests, power = traffic(run), run.between(0.7, 0.85)
    run.flow("add", run.leak(lambda t: math.pow(requests(t), power)))


def transcripts(run: Run) -> None:
    """A fixed set of connections each append to a buffer that is never trimmed. A few are far busier than the rest."""
    run.amount = min(run.amount, 80 * MIB)
    grown, size = run.leak(traffic(run)), 2048
    connections, skew = int(run.spread(30, 300)), run.between(0.4, 1)
    weights = [math.pow(rank + 1, -skew) for rank in range(connections)]
    done = 0
    for tick in range(int(run.end / TICK)):
        for connection in run.random.choices(range(connections), weights, k=8):
            messages = int((grown(tick * TICK) / size - done) / 3)
            if messages > 0:
                act(run, tick * TICK, "add", f"connection{connection}", messages, size)
                done += messages


def copied_state(run: Run) -> None:
    """Immutable shards gain tombstones, and each update replaces one by a longer copy. No allocation gets old."""
    run.amount = min(run.amount, 40 * MIB)
    grown, shards, base = run.leak(traffic(run)), run.random.randint(4, 24), run.spread(MIB, 8 * MIB)
    for shard in range(shards):
        act(run, 0, "add", f"shard{shard}", 1, int(base / shards))
        for at in moments(run, run.between(0.6, 1.4), 0.7):
            # The next copy comes some time later, so each is sized for the middle of its life.
            act(run, at, "add", f"shard{shard}", 1, int((base + grown(at + 0.5)) / shards))
            act(run, at, "take", f"shard{shard}", 1)


def cache_gives_way(run: Run) -> None:
    """Retries pile up ever faster, and a cache sheds as much to keep the process in its budget. The total is flat."""
    run.amount = min(run.amount, 60 * MIB)
    requests, power = traffic(run), run.between(1.1, 1.7)
    grown = run.leak(lambda t: math.pow(requests(t), power))
    run.flow("add", grown)
    budget = ramp(min(MOST, grown(run.asks[-1]) * run.between(1.1, 1.6)), run.between(0.5, 1.5))
    misses = budget(run.end) / run.spread(5, 20)
    cache: dict[str, Any] = {"store": "cache", "container": "hash+box", "owner": "fill_cache", "size": 8000}
    hold(run, lambda t: max(0, budget(t) - grown(t)), lambda t: misses * requests(t), **cache)


# Not leaks


def failover(run: Run) -> None:
    """A peer dies and its clients move here: the sessions step up to a new level, and stay there."""
    requests, noise, start = traffic(run), run.noise(run.between(0.3, 0.9)), ramp(run.amount, 0.5)
    before, life = run.between(0.35, 0.65), run.spread(4, 40)
    moved = stretch(run.first * run.between(0.25, 0.42), run.first * run.between(0.03, 0.13), 1 - before)
    hold(
        run,
        lambda t: start(t) * (before + moved(t)) * (0.94 + 0.06 * noise(t)),
        lambda t: run.amount / life * requests(t),
    )


def outage_drains(run: Run) -> None:
    """A consumer is down for a while. By the first ask it is back, and has worked off much of the backlog."""
    requests, noise = traffic(run), run.noise(run.between(0.2, 0.6))
    down, up = run.first * run.between(0.1, 0.25), run.first * run.between(0.5, 0.65)
    rate = run.amount / (requests(up) - requests(down))
    drained = stretch(up, (run.first - up) / run.between(0.35, 0.9))

    def held(t: float) -> float:
        piled = rate * max(0, requests(min(t, up)) - requests(down))
        return piled * (1 - drained(t)) + run.amount * 0.03 * noise(t)

    hold(run, held, lambda t: rate * (requests(min(t, down)) + max(0, requests(t) - requests(up))))


def index_swapped(run: Run) -> None:
    """An index is rebuilt beside the one in use, which goes when its last reader does. Its size varies a little."""
    period, size = run.first / run.between(3.3, 5), min(run.amount, 80 * MIB)
    run.flow("add", ramp(size, 0.4), store="index0")
    for generation, start in enumerate(moments(run, period, 0.15), 1):
        building, readers = period * run.between(0.3, 0.6), period * run.between(0.03, 0.2)
        run.flow("add", stretch(start, building, size * run.between(0.93, 1.07)), store=f"index{generation}")
        act(run, start + building + readers + TICK, "drop", f"index{generation - 1}")


def cache_rewarms(run: Run) -> None:
    """A full cache is invalidated. It refills ever more slowly, as its hits rise, towards the level that it had."""
    requests, start = traffic(run), ramp(run.amount, run.first * run.between(0.05, 0.12))
    flush, kept = run.first * run.between(0.4, 0.6), run.between(0, 0.3)
    pace, life = (requests(run.first) - requests(flush)) / run.between(1.5, 3), run.spread(10, 60)

    def held(t: float) -> float:
        cold = (1 - kept) * math.exp((requests(flush) - requests(t)) / pace) if t >= flush else 0
        return start(t) * (1 - cold)

    hold(run, held, lambda t: run.amount / life * requests(t))


SHAPES: dict[Callable[[Run], None], dict[str, str]] = {
    sweeper_misses: {"rust": "hash+box", "cxx": "tree+box", "cpython": "hash+box"},
    reload_pins: {"rust": "hash+box", "cxx": "tree+box", "cpython": "vec+box"},
    label_values: {"rust": "tree+box", "cpython": "hash+box", "redis": "keys"},
    transcripts: {"rust": "string", "cxx": "string", "cpython": "string"},
    copied_state: {"rust": "deque+box", "cpython": "deque+box"},
    cache_gives_way: {"rust": "tokio+box", "cxx": "deque+box"},
    failover: {"rust": "hash+box", "cxx": "tree+box", "cpython": "hash+box"},
    outage_drains: {"rust": "mpsc+box", "cpython": "deque+box", "redis": "list"},
    index_swapped: {"rust": "tree+box", "cxx": "hash+box", "cpython": "vec+box"},
    cache_rewarms: {"cxx": "hash+box", "cpython": "tree+box"},
}
