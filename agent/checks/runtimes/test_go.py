"""Go, whose calls of C are made on another stack than the goroutine's."""

import os
import subprocess

from support import MIB, Case, given


class Go(Case):
    def test_a_known_heap(self) -> None:
        for go in given("GOS"):
            with self.subTest(go):
                variables = {**os.environ, "CGO_ENABLED": "1", "CC": "cc"}
                subprocess.run([go, "build", "-o", "known-go", "known.go"], env=variables, check=True)
                profile = self.profile("./known-go")
                self.assert_whole(profile, go)
                self.assert_marked_lines_hold(profile, "known.go")
                self.assertAlmostEqual(profile.size("runtime.main", "main.main", "main.sign"), 16, delta=2)
                self.assertAlmostEqual(profile.size("main.work", "reserve"), 16, delta=1)
                # For a call with a pointer, cgo may write a closure.
                (row,) = (row for row in profile.rows if row["owner"].startswith("main.upload"))
                self.assertAlmostEqual(row["value"] / MIB, 16, delta=2)
