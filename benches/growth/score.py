"""How often `jeheap why` misses a leak, and how often it raises a false alarm.

    JEHEAP=PATH score.py record DIR [--seeds A..B] [--only REGEX] [--shapes FILE] [--jobs N]
    JEHEAP=PATH score.py score DIR [-v]

`record` plays each shape of shapes.py with each seed, asks `why` three times, and saves the answers with the truth.
It needs cargo, g++ and redis-server, and takes about three minutes a seed. `score` only reads those files.

A leak is found if its owner, or its part of RSS, is named, with no wrong pid or tenant. An answer that names anything
else is a false alarm, also beside a leak that it found. "Undecided" counts the answers that cannot tell yet, among the
misses and among the harmless answers with no alarm. "Rate" is the median of the reported rate over the true one,
which is the mean since the leak began, without containers' spare capacity.
"""

import argparse
import contextlib
import ctypes
import json
import os
import re
import runpy
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
from shapes import Run  # noqa: E402

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "target" / "growth"
JEHEAP = os.path.abspath(shutil.which(os.environ.get("JEHEAP", "jeheap")) or sys.exit("set JEHEAP to a jeheap"))
COLUMNS = "answers", "leaks", "found", "missed", "undecided", "false alarms", "harmless", "harmless undecided"
STOP = threading.Event()


def build(program: str, folder: Path) -> list[str]:
    """The command that plays plans, from a source in `folder` or here."""
    if program == "rust":
        cargo = ["cargo", "build", "--quiet", "--release", "--locked", "--target-dir", str(TARGET)]
        subprocess.run(cargo, cwd=HERE, check=True)
        return [str(TARGET / "release" / program)]
    for place in folder, HERE:
        if (source := place / f"{program}.py").exists():
            return [sys.executable, "-B", str(source)]
        if (source := place / f"{program}.cpp").exists():
            TARGET.mkdir(parents=True, exist_ok=True)
            # The two `-fno` flags keep each owner a frame of its own.
            flags = "-std=c++17 -O2 -Wall -Wextra -pthread -fno-ipa-icf -fno-optimize-sibling-calls".split()
            subprocess.run(["g++", *flags, source, "-o", TARGET / program, "-ldl"], check=True)
            return [str(TARGET / program)]
    sys.exit(f"there is no program {program}")


@contextlib.contextmanager
def running(command: list[str], log: Path) -> Iterator[None]:
    with log.open("a") as output:
        process = subprocess.Popen(
            command, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def pause(seconds: float) -> None:
    if STOP.wait(seconds):
        raise InterruptedError("stopped")


def wait_for(pattern: str, log: Path) -> str:
    for _ in range(1000):
        if found := re.search(pattern, log.read_text()):
            return found[1]
        pause(0.02)
    raise TimeoutError(f"it did not start: {log.read_text()}")


def play(run: Run, command: list[str], name: str, seed: int, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        log = Path(scratch, "log")
        plans = [f"plan{process}" for process in range(len(run.plans))]
        for process, plan in enumerate(plans):
            steps = sorted(run.plans[process], key=lambda step: step.at)
            # A process whose work ends early stays until the end.
            steps.append(steps[-1]._replace(at=run.end, verb="add", entries=0))
            Path(scratch, plan).write_text("".join(" ".join(map(str, step)) + "\n" for step in steps))
        if run.program == "redis":
            stack.enter_context(running([*command, "socket", *plans], log))
            command, plans = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""], []
        stack.enter_context(running([JEHEAP, "run", "--serve", "127.0.0.1:0", "--", *command, *plans], log))
        address = wait_for(r"serving on http://(\S+)/", log)
        pids = [wait_for(rf"ready {process} (\d+)\n", log) for process in range(len(run.plans))]
        start = time.monotonic()
        for ask in run.asks:
            pause(start + ask - time.monotonic())
            at = time.monotonic() - start
            stem = folder / f"{name}-{seed}-{ask:04.1f}"
            why = subprocess.run([JEHEAP, "why", address, "-o", f"{stem}.pb.gz"], capture_output=True, text=True)
            if why.returncode or re.search("^late$", log.read_text(), re.M) or time.monotonic() > start + run.end:
                raise ChildProcessError(f"it failed or fell behind: {why.stderr}{log.read_text()[-500:]}")
            truth: dict[str, Any] = {"shape": name, "seconds": at, "bytes": run.amount, "leak": None}
            if leak := run.truth:
                labels = {"pid": pids[leak.process]} if len(pids) > 1 else {}
                truth["bytes"] = leak.grown(at)
                truth["leak"] = {
                    "owner": leak.owner,
                    "part": leak.part,
                    "labels": labels | ({"tenant": leak.tenant} if leak.tenant else {}),
                    "bytes_per_second": leak.grown(at) / (at - leak.since),
                }
            Path(f"{stem}.json").write_text(json.dumps(truth) + "\n")


def record(folder: Path, seeds: range, only: str, table: Path, jobs: int) -> None:
    shapes: dict[str, tuple[Callable[[Run], None], str, str]] = {
        name: (shape, program, container)
        for shape, programs in runpy.run_path(str(table))["SHAPES"].items()
        for program, containers in programs.items()
        for container in containers.split()
        if re.search(only, name := f"{shape.__name__}-{program}-{container}")
    }
    commands = {program: build(program, table.parent) for program in {program for _, program, _ in shapes.values()}}
    folder.mkdir(parents=True, exist_ok=True)

    def attempt(name: str, seed: int) -> bool:
        if STOP.is_set():
            return False
        shape, program, container = shapes[name]
        run = Run(program, container, f"{name}-{seed}")
        shape(run)
        try:
            play(run, commands[program], name, seed, folder)
        except OSError as error:
            print(f"{name}-{seed}: {error}", file=sys.stderr)
            return False
        return True

    # Collectors outlive their programs by a moment, and are then handed to this process.
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: STOP.set())
    with ThreadPoolExecutor(jobs) as pool:
        attempts = []
        for seed in seeds:
            for name in shapes:
                attempts.append(pool.submit(attempt, name, seed))
                # Start-ups are the busiest part, so the first ones are spread out.
                STOP.wait(0.3 if len(attempts) < jobs else 0)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    if failed := sum(not done.result() for done in attempts):
        sys.exit(f"{failed} of {len(attempts)} runs lack answers")


def judge(path: Path) -> tuple[str, Counter[str], float | None, str]:
    """An answer's shape, what it counts as, its rate over the true one, and what is wrong with it."""
    truth = json.loads(path.read_text())
    answer = f"{path.with_suffix('')}.pb.gz"
    why = subprocess.run([JEHEAP, "why", "--json", answer], capture_output=True, text=True)
    if why.returncode:
        sys.exit(f"{answer}: {why.stderr}")
    leak, nodes = truth["leak"], json.loads(why.stdout)["nodes"]

    def guilty(entry: dict[str, Any]) -> bool:
        if not leak or "parts" in entry:
            return bool(leak and leak["part"] in entry["parts"])
        labels = entry.get("labels") or {}
        named = leak["owner"] and re.search(rf"\b({leak['owner']})\b", entry["owner"] or "")
        return bool(named) and all(labels.get(key, value) == value for key, value in leak["labels"].items())

    entries = [
        entry for node in nodes for entry in [*(node.get("growing") or []), node.get("growing_outside")] if entry
    ]
    rates = [entry["bytes_per_second"] for entry in entries if guilty(entry)]
    blamed = [str(entry.get("parts") or entry["owner"]) for entry in entries if not guilty(entry)]
    undecided = any(node.get("undecided") for node in nodes)
    missed = bool(leak and not rates)
    facts = True, leak, rates, missed, missed and undecided, blamed, not leak, not leak and not blamed and undecided
    faults = ["undecided" if undecided else "missed"] * missed + [f"blames {name}" for name in blamed]
    return (
        truth["shape"],
        Counter(column for column, fact in zip(COLUMNS, facts, strict=True) if fact),
        sum(rates) / leak["bytes_per_second"] if rates else None,
        f"{answer} ({truth['bytes'] / 2**20:.0f} MiB): {', '.join(faults)}" if faults else "",
    )


def score(folder: Path, verbose: bool) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(judge, sorted(folder.glob("*.json"))))
    if not verdicts:
        sys.exit(f"{folder} has no answers")
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    ratios: defaultdict[str, list[float]] = defaultdict(list)
    for shape, counted, ratio, fault in verdicts:
        for row in shape, "all":
            counts[row] += counted
            ratios[row] += [] if ratio is None else [ratio]
        if verbose and fault:
            print(fault)
    width = max(map(len, counts))
    print(" " * width, *COLUMNS, "rate", sep="  ")
    for row in sorted(counts, key=lambda row: (row == "all", not counts[row]["leaks"], row)):
        cells = (f"{counts[row][column] or '.':>{len(column)}}" for column in COLUMNS)
        print(row.ljust(width), *cells, f"{statistics.median(ratios[row]):.2f}" if ratios[row] else "   .", sep="  ")


def seeds(text: str) -> range:
    first, _, last = text.partition("..")
    return range(int(first), int(last or first) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    recorder, scorer = commands.add_parser("record"), commands.add_parser("score")
    for command in recorder, scorer:
        command.add_argument("dir", type=Path)
    recorder.add_argument("--seeds", type=seeds, default="1..2", metavar="A..B", help="both included (1..2)")
    recorder.add_argument("--only", default="", metavar="REGEX", help="matches SHAPE-PROGRAM-CONTAINER")
    recorder.add_argument("--shapes", type=Path, default=HERE / "shapes.py", metavar="FILE")
    recorder.add_argument("--jobs", type=int, default=13, metavar="N", help="programs at once (13)")
    scorer.add_argument("-v", action="store_true", help="list the wrong answers")
    options = parser.parse_args()
    if options.command == "record":
        record(options.dir, options.seeds, options.only, options.shapes.resolve(), options.jobs)
    else:
        score(options.dir, options.v)


main()
