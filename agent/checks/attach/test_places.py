"""Attaches across users and namespaces, and to other languages. It needs root.

Usage: test_places.py JEHEAP FOLDER [unittest's arguments]
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

from subjects import SUBJECTS, Counting, Subject, children, eventually

JEHEAP, TOP = sys.argv.pop(1), Path(sys.argv.pop(1)).resolve()
FOLDER = TOP / f"places-{os.getpid()}"
FOLDER.mkdir()
os.umask(0)
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
WATCHFUL = [TOP / "watchful"]
JOBS = ["allocate", "sleep"]


def attach(pid, launcher=()):
    command = [*launcher, JEHEAP, "attach", str(pid), "--seconds", "1", "--view", "allocs"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


class Places(unittest.TestCase):
    def started(self, subject):
        self.addCleanup(subject.stop)
        subject.check()
        self.addCleanup(subject.check)
        return subject

    def watchful(self, launcher=()):
        return self.started(Counting(FOLDER, [*launcher, *WATCHFUL], len(JOBS), JOBS)).pid

    def contained(self, *setup):
        """The pid of a program that is the first in a pid namespace, with mounts of its own."""
        unshare = ["unshare", "--pid", "--kill-child=TERM", "--mount-proc", "--net", "--ipc"]
        subject = Counting(FOLDER, [*unshare, *setup, *WATCHFUL], len(JOBS), JOBS)
        # unshare blocks SIGTERM while it waits.
        subject.stop = lambda: (subject.started[0].kill(), subject.started[0].wait())
        return children(self.started(subject).pid)[0]

    def finds(self, run, owner):
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertIn(owner, run.stdout)

    def refuses(self, run, cause):
        self.assertEqual(run.returncode, 1, run.stderr)
        self.assertIn(cause, run.stderr)

    def test_root_attaches_to_another_user(self):
        self.finds(attach(self.watchful(NOBODY)), "allocate")

    def test_a_user_attaches_to_its_own(self):
        self.finds(attach(self.watchful(NOBODY), NOBODY), "allocate")

    def test_a_user_is_refused_another_s(self):
        self.refuses(attach(self.watchful(), NOBODY), "as root")

    def test_from_the_host_to_a_container(self):
        self.finds(attach(self.contained(*NOBODY, "--pdeathsig=TERM")), "allocate")

    def test_from_a_debug_container(self):
        pid = self.contained()
        # Here the program's file is hidden, and the only privilege is to trace.
        script = 'mount --bind /dev/null "$0" && exec setpriv --bounding-set=-all,+sys_ptrace "$@"'
        debug = ["nsenter", "-t", str(pid), "--pid", "unshare", "--mount-proc", "--net"]
        self.finds(attach(1, [*debug, "sh", "-c", script, *WATCHFUL]), "allocate")

    def test_a_root_without_proc_is_refused(self):
        pid = self.contained("sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh")
        self.refuses(attach(pid), "no /proc")

    def test_a_traced_process_is_refused(self):
        pid = self.watchful(["strace", "-D", "-o", "/dev/null", "-e", "trace=none"])
        self.refuses(attach(pid), "is tracing it")

    def test_other_c_libraries_and_allocators_are_refused(self):
        for name, cause in [("musl", "musl"), ("sanitized", "sanitizer")]:
            subject = Subject(FOLDER)
            self.addCleanup(subject.stop)
            pid = subject.launch([TOP / name])
            eventually(lambda pid=pid: Path(f"/proc/{pid}/syscall").read_text().startswith("34 "), "pause")
            self.refuses(attach(pid), cause)

    def test_python_s_frames_are_named(self):
        self.finds(attach(self.started(SUBJECTS["python"](FOLDER, None)).pid), "keep_orders")

    def test_java_s_frames_are_named(self):
        self.finds(attach(self.started(SUBJECTS["java"](FOLDER, None)).pid), "Busy.keepOrders")


unittest.main()
