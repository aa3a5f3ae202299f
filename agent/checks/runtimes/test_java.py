"""HotSpot."""

import os
import subprocess
from pathlib import Path

from support import Case, given


class Java(Case):
    def test_a_known_heap(self) -> None:
        # The optimising compiler with inlining, the quick one, and the interpreter alone.
        modes = ["-XX:+TieredCompilation", "-XX:TieredStopAtLevel=1", "-Xint"]
        for java, mode in ((java, mode) for java in given("JAVAS") for mode in modes):
            with self.subTest(f"{java} {mode}"):
                profile = self.profile(java, "-Xbatch", mode, "shop.Known")
                self.assertEqual(profile.notes, "")
                self.assert_whole(profile, f"{java} {mode}")
                self.assert_marked_lines_hold(profile, "shop/Known.java")
                via = profile.row("shop.Known.inlined")["via"]
                self.assertEqual(via, "java.nio.ByteBuffer.allocateDirect")
                for path in (
                    ["shop.Known.main", "shop.Known.compiled", "shop.Known.inlined"],
                    ["shop.Known.main", "Java_shop_Known_callBack", "shop.Known.calledBack"],
                    ["shop.Known.calledBack", "native_hold"],
                ):
                    self.assertAlmostEqual(profile.size(*path, memory="application"), 16, delta=1)
                self.assertAlmostEqual(profile.size("GET /cart", tenant="glöbex"), 16, delta=1)
                self.assertAlmostEqual(profile.size(tenant="glöbex"), 16, delta=1)
                self.assertAlmostEqual(profile.size(memory="application"), 80, delta=5)
                self.assertGreater(profile.size(memory="jvm"), 2)

    def test_a_jvm_that_cannot_be_read_has_no_false_label(self) -> None:
        profile = self.profile(os.environ["OLD_JAVA"], "shop.Known")
        self.assertIn("has no Java frames", profile.notes)
        self.assertGreater(profile.size(), 80)
        large = [stack for stack in profile.stacks if stack.size >= 8 << 20]
        self.assertEqual({stack.labels.get("memory") for stack in large}, {None})
        self.assertGreater(profile.size(memory="jvm"), 2)

    def test_the_class_does_nothing_without_the_agent(self) -> None:
        ended = subprocess.run([given("JAVAS")[0], "shop.Known"], capture_output=True, check=True)
        self.assertEqual(ended.stderr, b"")

    def test_javac(self) -> None:
        for java in given("JAVAS"):
            javac = str(Path(java).with_name("javac"))
            command = [javac, "-encoding", "UTF-8", "-d", "classes", "shop/Known.java"]
            profile = self.profile(*command, view="allocs", rate="4KiB")
            self.assert_whole(profile, javac)
            main = "com.sun.tools.javac.Main.main"
            self.assertGreater(profile.size(main, "com.sun.tools.javac.main.JavaCompiler.compile"), 1)
            self.assertGreater(profile.size(memory="jvm"), 0.9 * profile.size())
