"""Attaches again and again, kills jeheap on the way, and checks that its target never notices.

Usage: soak.py JEHEAP FOLDER SUBJECT=ATTACHES...  FOLDER holds `watchful` and `Busy.class`.
"""

import os
import random
import re
import select
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from subjects import SUBJECTS, children, eventually

# How a run ends, and how often. The tracer is a child of jeheap's.
ENDINGS = {"whole": 4, "jeheap killed": 3, "tracer killed": 2, "tracer killed at a step": 2}
# More than the requests to ptrace in a first attach.
STEPS = 48
ATTACHED = re.compile(rb"attached to .* waited ([\d.]+) ms")
# What is refused for a while after a kill: the last run's tracer or collector is still ending.
BUSY = re.compile(rb"is reading it|is tracing it")


def text(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def is_traced(pid):
    statuses = (text(f"/proc/{pid}/task/{thread}/status") for thread in os.listdir(f"/proc/{pid}/task"))
    return any(re.search(r"TracerPid:\s+[1-9]", status) for status in statuses)


def first_line(process):
    """Reads up to the line that says that it has attached, or else to the end."""
    said = b""
    while not ATTACHED.search(said):
        assert select.select([process.stderr], [], [], 60)[0], f"jeheap hangs: {said}"
        if not (more := os.read(process.stderr.fileno(), 4096)):
            break
        said += more
    return said


def tracer_of(process):
    """A pidfd of jeheap's tracer as soon as there is one, unless jeheap says something first."""
    while not select.select([process.stderr], [], [], 0.0002)[0]:
        # The first child is the collector.
        for child in children(process.pid)[1:]:
            try:
                return os.pidfd_open(child)
            except ProcessLookupError:
                pass
    return None


def attach(jeheap, pid, ending, chance):
    """Returns what jeheap said, and its exit code."""
    command = [jeheap, "attach", str(pid), "--rate", chance.choice(["64KiB", "512KiB"]), "--names", "none"]
    if ending == "tracer killed at a step":
        rule = f"inject=ptrace:signal=KILL:when={chance.randrange(1, chance.choice([STEPS // 2, STEPS]))}"
        tracing = ["-D", "-f", "-b", "execve", "-o", "/dev/null", "-e", "trace=ptrace", "-e", rule]
        command = ["strace", *tracing, *command]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    said = b""
    if ending in ("jeheap killed", "tracer killed"):
        tracer = tracer_of(process)
        time.sleep(10 ** chance.uniform(-4.5, -1.5))
        process.kill()
        if tracer is not None:
            try:
                signal.pidfd_send_signal(tracer, signal.SIGKILL if ending == "tracer killed" else 0)
            except ProcessLookupError:
                pass
            os.close(tracer)
    else:
        said = first_line(process)
        time.sleep(chance.uniform(0, 0.01))
        process.send_signal(signal.SIGINT)
    said += process.communicate(timeout=120)[1]
    return said, process.returncode


def soak(jeheap, folder, name, attaches, chance):
    tally, waits = Counter(), {"first": [], "later": []}
    while tally["runs"] < attaches:
        subject = SUBJECTS[name](folder, chance)
        tally["processes"] += 1
        try:
            subject.check()
            # The first attach is the risky one, so processes that start quickly are used less.
            for _ in range(chance.randint(1, 4 if name in ("one-thread", "threads") else 8)):
                ending = chance.choices(list(ENDINGS), list(ENDINGS.values()))[0]
                eintrs = subject.eintrs()
                turn = "later" if "libjeheap" in text(f"/proc/{subject.pid}/maps") else "first"
                said, code = attach(jeheap, subject.pid, ending, chance)
                eventually(lambda pid=subject.pid: not is_traced(pid), "the tracer's end")
                subject.check()
                if BUSY.search(said):
                    tally["not counted, as the last run was still ending"] += 1
                    continue
                tally.update(["runs", ending])
                if subject.eintrs() > eintrs:
                    # Nobody can undo an interruption if the tracer dies in the moment after it.
                    assert ending.startswith("tracer"), f"EINTR after a run with: {ending}"
                    tally["EINTR with the tracer killed"] += 1
                if b"no thread came to a safe point" in said:
                    tally["found no safe point"] += 1
                elif ending == "whole":
                    assert code == 0, said
                    waits[turn].append(float(ATTACHED.search(said)[1]))
        except BaseException:
            print(f"{name}, after {dict(tally)}: {[it.args for it in subject.started]}", file=sys.stderr)
            for process in subject.started:
                process.terminate()
            raise
        subject.stop()
    assert tally["found no safe point"] * 10 <= tally["runs"], tally
    print(f"{name}: " + ", ".join(f"{count} {what}" for what, count in sorted(tally.items())))
    for turn, times in waits.items():
        if times:
            print(f"  {turn} attaches held it for {statistics.median(times):.2f} ms, at most {max(times):.2f}")


def main(jeheap, folder, *plans):
    seed = int(os.environ.get("SEED", random.randrange(1 << 32)))
    print(f"SEED={seed}", flush=True)
    own = Path(folder).resolve() / str(os.getpid())
    own.mkdir()
    for plan in plans:
        name, attaches = plan.split("=")
        soak(jeheap, own, name, int(attaches), random.Random(seed))
        sys.stdout.flush()


main(*sys.argv[1:])
