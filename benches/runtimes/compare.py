"""What the agent costs Python, Java and Node, beside memray and tracemalloc.

    compare.py JEHEAP [ROUNDS]

It uses the `python3`, `java`, `javac` and `node` on the PATH. That Python needs memray.

A shared host's speed drifts by more than the agent costs. So each way runs at the same time as the
plain program, on one core, and their CPU times are compared. The collector's time counts.
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def start(command: list[str]) -> int:
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    return os.posix_spawnp(command[0], command, os.environ, file_actions=quiet)


def cpu_seconds(pid: int) -> float:
    _, status, usage = os.wait4(pid, 0)
    if status != 0:
        sys.exit(f"a command has failed with status {status}; run it by hand to see why")
    return float(usage.ru_utime + usage.ru_stime)


def ratio(command: list[str], plain: list[str]) -> float:
    """The CPU time of `command`, with the orphans that it leaves, over that of `plain`."""
    pids = start(command), start(plain)
    spent, base = map(cpu_seconds, pids)
    while True:
        try:
            spent += cpu_seconds(-1)
        except ChildProcessError:
            return spent / base


def main() -> None:
    # The collector outlives `jeheap` by a moment, and is then handed to this process.
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    agent = [str(Path(sys.argv[1]).resolve()), "run", "--names", "functions", "--"]
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 5
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["javac", "-d", scratch, HERE / "Documents.java"], check=True)
        script = str(HERE / "documents.py")
        python = ["python3", script]
        memray = ["python3", "-m", "memray", "run", "--force", "--output", f"{scratch}/trace"]
        java = ["java", "-cp", scratch, "Documents"]
        node = ["node", str(HERE / "documents.js")]
        for name, command, plain, times in (
            ("Python, the agent", agent + python, python, rounds),
            ("Java, the agent", agent + java, java, rounds),
            ("Node, the agent", agent + node, node, rounds),
            ("Python, memray", [*memray, script], python, 1),
            ("Python, memray with small objects", [*memray, "--trace-python-allocators", script], python, 1),
            ("Python, tracemalloc", ["python3", "-X", "tracemalloc", script], python, 1),
        ):
            ratios = [ratio(command, plain) for _ in range(times)]
            print(f"{name}: {statistics.median(ratios):.3f}× ({min(ratios):.3f} to {max(ratios):.3f})")


main()
