"""Runs programs under jeheap, and reads their profiles. The working directory has `programs/`."""

import json
import os
import re
import subprocess
import unittest
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
JEHEAP = os.environ["JEHEAP"]
Row = dict[str, Any]


def given(variable: str) -> list[str]:
    """The interpreters that the CI step has installed."""
    return os.environ[variable].split()


def jeheap(*arguments: str) -> Any:
    return json.loads(subprocess.run([JEHEAP, *arguments], check=True, capture_output=True).stdout)


@dataclass
class Stack:
    size: int
    labels: dict[str, str]
    # From the root, with "" for a frame that has no name.
    names: list[str]

    def has(self, *names: str) -> bool:
        """Whether these functions are on it, in this order."""
        rest = iter(self.names)
        return all(name in rest for name in names)


class Profile:
    def __init__(self, path: str, column: str = "inuse_space") -> None:
        top = jeheap("top", "--json", "-n", "0", "--by", "owner", "-c", column, path)
        self.notes = " ".join(top["notes"])
        self.gaps = [gap["kind"] for gap in top["gaps"]]
        self.rows: list[Row] = top["rows"]
        self.stacks = [
            Stack(
                sample[column]["value"],
                sample["labels"],
                [frame["function"] or "" for frame in reversed(sample["frames"])],
            )
            for sample in jeheap("convert", "--json", path)["samples"]
        ]

    def row(self, owner: str) -> Row:
        return next(row for row in self.rows if row["owner"] == owner)

    def size(self, *names: str, **labels: str) -> float:
        """The MiB on the stacks that have these functions and these labels."""
        found = (it for it in self.stacks if it.has(*names) and labels.items() <= it.labels.items())
        return sum(stack.size for stack in found) / MIB

    def whole_share(self) -> float:
        """The share of bytes whose stack reaches its root."""
        marks = ("[unwinding stopped]", "[truncated]", "[no stack]", "[too many distinct frames]")
        whole = sum(it.size for it in self.stacks if not any(mark in it.names for mark in marks))
        return whole / MIB / self.size()


class Case(unittest.TestCase):
    # What the latest command wrote to standard output.
    output = ""

    def profile(
        self,
        *command: str,
        view: str = "heap",
        rate: str = "64KiB",
        code: int = 0,
        allocator: str = "",
        **variables: str,
    ) -> Profile:
        flags = ["-o", "out.pb.gz", "--view", view, "--rate", rate]
        flags += ["--allocator", allocator] if allocator else []
        # An earlier profile would be kept under another name.
        Path("out.pb.gz").unlink(missing_ok=True)
        ended = subprocess.run(
            [JEHEAP, "run", *flags, "--", *command],
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            check=False,
            timeout=600,
        )
        self.assertEqual(ended.returncode, code, ended.stdout + ended.stderr)
        self.output = ended.stdout
        return Profile("out.pb.gz", "alloc_space" if view == "allocs" else "inuse_space")

    def assert_whole(self, profile: Profile, what: str) -> None:
        print(f"{what}: {profile.whole_share():.1%} of {profile.size():.0f} MiB reach the root")
        self.assertGreaterEqual(profile.whole_share(), 0.95)

    def assert_marked_lines_hold(self, profile: Profile, source: str) -> None:
        """Each line with the comment `holds FUNCTION` owns 16 MiB, by that name."""
        lines = enumerate(Path(source).read_text(encoding="utf-8").splitlines(), 1)
        marked = [(at, mark[1]) for at, text in lines if (mark := re.search(r" holds (\S+)$", text))]
        self.assertGreater(len(marked), 3)
        for line, function in marked:
            row = profile.row(function)
            self.assertTrue(row["owner_file"].endswith(source), row)
            self.assertEqual(row["owner_line"], line, row)
            self.assertAlmostEqual(row["value"], 16 * MIB, delta=MIB / 2 + 5 * row["error"], msg=row)
