"""Node, and any other JIT that writes a perf map."""

import os
from pathlib import Path
from subprocess import check_output
from tempfile import TemporaryDirectory

from support import MIB, Case, Profile, given

# The programs end so, to leave their heaps as they are.
KILLED = "cut short: the command died of SIGKILL, and all that it would have done later is missing"


class Node(Case):
    def test_a_known_heap(self) -> None:
        for node in given("NODES"):
            with self.subTest(node):
                before = set(os.listdir()) | {"out.pb.gz"}
                profile = self.profile(node, "known.js", "--log-level=info", code=137)
                self.assertEqual(profile.notes, KILLED)
                self.assert_whole(profile, node)
                self.assert_marked_lines_hold(profile, "known.js")
                self.assertEqual(profile.row("interpreted")["via"], "buffer.alloc")
                self.assertEqual(profile.row("withAddon")["via"], "addon_hold")
                self.assertAlmostEqual(profile.size("<module>", "main", "interpreted"), 16, delta=1)
                # It has printed its pid and nothing else, and no file is left.
                self.assertEqual(list(Path("/tmp").glob(f"perf-{int(self.output)}.*")), [])
                self.assertEqual(set(os.listdir()), before)

    def test_an_inlined_function_owns_its_memory(self) -> None:
        for node in given("NODES"):
            with self.subTest(node):
                # Busy cores must not put off the optimised code.
                profile = self.profile(node, "--no-concurrent-recompilation", "inlined.js", code=137)
                self.assertEqual(profile.notes, KILLED)
                self.assertEqual(self.output, "")
                self.assert_whole(profile, node)
                # V8 and Node also allocate a few words for each buffer.
                own = profile.size("serve", "checkOut", "receipt")
                self.assertTrue(14 < own < 32, own)
                for path in (["serve", "checkOut", "größe"], ["serve", "inLibrary"], ["inWorker"]):
                    self.assertAlmostEqual(profile.size(*path) / own, 1, delta=0.35, msg=path)
                rows = [row for row in profile.rows if row["value"] > 4 * MIB]
                found = sorted((row["owner"], row["owner_line"]) for row in rows)
                lines = {"receipt": 12, "größe": 16, "inLibrary": 20, "inWorker": 24, "serve": 32}
                self.assertEqual(found, sorted(lines.items()))

    def test_an_older_node_is_given_no_flag_that_it_lacks(self) -> None:
        self.profile("sh", "-c", 'exec "$OLD_NODE" -p 1 2>&1')
        self.assertEqual(self.output, "1\n")

    def test_npm(self) -> None:
        node = given("NODES")[-1]
        npm = str(Path(node).with_name("npm"))
        profile = self.profile(node, npm, "ls", "--all", "--global", "--offline", view="allocs")
        self.assert_whole(profile, "npm")
        self.assertGreater(profile.size("Module._load"), 5)

    def test_the_users_own_options_stand(self) -> None:
        node, script = given("NODES")[0], "Buffer.alloc(1 << 24); console.log(process.pid)"
        own = "--perf-basic-prof-only-functions"
        profile = self.profile(node, "-e", script, view="peak", NODE_OPTIONS=own)
        Path(f"/tmp/perf-{int(self.output)}.map").unlink()
        self.assertAlmostEqual(profile.size("<module>", "alloc"), 16, delta=1)
        self.assertIn("--jitless", self.profile(node, "--jitless", "-e", script).notes)

    def test_a_program_that_can_load_bytecode_keeps_its_flags(self) -> None:
        with TemporaryDirectory() as folder:
            Path(folder, "node_modules/bytenode").mkdir(parents=True)
            script = Path(folder, "app.js")
            script.write_text("console.log(require('v8').cachedDataVersionTag())")
            node = given("NODES")[0]
            self.assertIn("bytenode", self.profile(node, str(script)).notes)
            self.assertEqual(int(self.output), int(check_output([node, script])))


class AnyJit(Case):
    def test_replaced_code_keeps_its_own_name(self) -> None:
        profile = self.profile("./jit")
        Path(self.output.strip()).unlink()
        sizes = [profile.size("main", name) for name in ("first", "second", "third")]
        self.assertEqual(sizes, [16, 32, 64])
        # The process itself cannot tell the first two apart, and so names neither.
        own = Profile("own.pb.gz")
        sizes = [own.size("main", name) for name in ("first", "second", "third")]
        self.assertEqual(sizes, [0, 0, 64])

    def test_without_a_map_the_stack_is_whole_and_the_fix_is_named(self) -> None:
        profile = self.profile("./jit", "no map")
        self.assertGreaterEqual(profile.size("main"), 112)
        self.assertIn("/tmp/perf-PID.map", profile.notes)
