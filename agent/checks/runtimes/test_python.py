"""CPython, in each version and way of linking."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

from support import JEHEAP, MIB, Case, Profile, given, jeheap


class Python(Case):
    def test_churn_has_the_size_of_a_small_object_before_python_rounds_it(self) -> None:
        # Each of these takes 61 bytes, and gets 64. A range would allocate as many integers, and a
        # call as many tuples.
        code = "kept = [one * 28 for one in [b'x'] * 500_000]"
        profile = self.profile(given("PYTHONS")[0], "-c", code, view="churn")
        stacks = Profile("out.pb.gz", "alloc_space").stacks
        small = sum(stack.size for stack in stacks if stack.labels["size"] == "16B-64B")
        self.assertAlmostEqual(small / (64 * 500_000), 1, delta=0.3, msg=profile.notes)

    def test_a_known_heap(self) -> None:
        for python in given("PYTHONS"):
            with self.subTest(python):
                profile = self.profile(python, "known.py")
                self.assertEqual(profile.notes, "")
                self.assert_whole(profile, python)
                self.assert_marked_lines_hold(profile, "known.py")
                self.assertEqual(profile.row("parse")["via"], "json.loads")
                self.assertEqual(profile.row("without_gil")["via"], "native_hold")
                # The program's own `pprof()` has the same frames.
                for source in (profile, Profile("own.pb.gz")):
                    for path in (
                        ["<module>", "main", "call_through_c", "native_call_back", "without_gil"],
                        ["without_gil", "native_hold"],
                        ["main", "consume", "produce"],
                        ["main", *["deep"] * 101],
                    ):
                        self.assertAlmostEqual(source.size(*path), 16, delta=1, msg=path)
                    for tenant in ("acme", "glöbex"):
                        size = source.size("fetch", tenant=tenant, route="/cart")
                        self.assertAlmostEqual(size, 16, delta=1)
                    self.assertAlmostEqual(source.size("fetch"), 64, delta=1)
                self.assertEqual(profile.size("_PyEval_EvalFrameDefault", "main"), 0)

    def test_small_objects_are_counted_exactly_when_all_are_sampled(self) -> None:
        script = "import os\ndef keep(): return [it * 167 for it in 5000 * [b'x']]\nk = keep(); os._exit(0)"
        self.profile(sys.executable, "-S", "-c", script, rate="1B")
        for column, each in (("inuse_objects", 1), ("alloc_objects", 1), ("inuse_space", 208)):
            top = jeheap("top", "--json", "-c", column, "--focus", "^keep$", "out.pb.gz")
            # The list itself takes 8 bytes for each, and grows a few times.
            self.assertTrue(5000 * each <= top["total"]["value"] < 5250 * each, top["total"])

    def test_an_object_counts_for_its_maker_and_not_for_who_had_its_memory(self) -> None:
        for python in given("PYTHONS"):
            with self.subTest(python):
                profile = self.profile(python, "reused.py", rate="2KiB")
                self.assertEqual(profile.notes, "")
                sizes = {name: int(size) / MIB for name, size in map(str.split, self.output.splitlines())}
                # Python rounds each block up to 16 bytes.
                rounding = 20_000 * 8 / MIB
                found = {name: profile.size("keep", name) for name in sizes}
                found["small"] = profile.size("keep_after_growth")
                for name, size in sizes.items():
                    self.assertTrue(0.7 * size < found[name] < 1.3 * (size + 2 * rounding), (name, found))
                self.assertLess(profile.size("drop") + profile.size("fill"), 0.02)
                self.assertGreater(profile.size("replace"), 2.5)

    def test_the_same_where_python_has_all_from_malloc(self) -> None:
        for python in (sys.executable, given("PYTHONS")[-2]):
            profile = self.profile(python, "reused.py", rate="2KiB", PYTHONMALLOC="malloc")
            self.assertLess(profile.size("drop") + profile.size("fill"), 0.02, python)
            self.assertGreater(profile.size("keep", "dict"), 3, python)

    def test_free_lists_are_off_only_while_attached(self) -> None:
        # It says whether a dead float has gone to the free list, and a dead list likewise.
        script = """import ctypes, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # Any process may trace it.
for line in sys.stdin:
    for _ in range(100_000): bytes(400)
    counts = []
    for make in (lambda: len(line) / 3, lambda: [] if line else None):
        kept = [make() for _ in range(5000)]
        before = sys.getallocatedblocks()
        kept[0] = kept[1] = kept[2] = kept[3] = kept[4] = kept[5] = kept[6] = kept[7] = None
        counts.append(before - sys.getallocatedblocks() < 4)
    print(counts, flush=True)"""
        for python in (sys.executable, given("PYTHONS")[-2]):
            self.assert_answers([python, "-c", script], b"[True, True]", b"[False, False]")

    def test_they_come_back_where_python_has_all_from_malloc(self) -> None:
        # It says whether the list of floats is stopped, by the count that Python prints.
        script = """import ctypes, os, re, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # Any process may trace it.
stats, end = os.pipe()
os.dup2(end, 2)
for line in sys.stdin:
    slice(line), [line]
    sys._debugmallocstats()
    print(bool(re.search(b"(-1|2,?001) free PyFloat", os.read(stats, 1 << 16))), flush=True)"""
        for python in (sys.executable, given("PYTHONS")[-2]):
            self.assert_answers(["env", "PYTHONMALLOC=malloc", python, "-c", script], b"False", b"True")

    def test_the_counts_that_nuitkas_code_goes_by_are_true(self) -> None:
        # It takes a list or a dict from the array at any count but 0.
        script = "import os, sys; [[{}] for _ in range(9)]; os.dup2(1, 2); sys._debugmallocstats()"
        for python in given("PYTHONS"):
            self.profile(python, "-c", f"import sys\nif sys.version_info < (3, 14): exec({script!r})")
            if self.output:
                self.assertRegex(self.output, r"(?s) 0 free PyDictObjects.* 0 free PyListObjects", python)

    def assert_answers(self, command: list[str], alone: bytes, attached: bytes) -> None:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
            self.wait_for_answer(run, alone)
            attach = [JEHEAP, "attach", str(run.pid)]
            with subprocess.Popen(attach, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as on:
                try:
                    self.wait_for_answer(run, attached)
                finally:
                    on.terminate()
            self.wait_for_answer(run, alone)

    def wait_for_answer(self, run: "subprocess.Popen[bytes]", expected: bytes) -> None:
        assert run.stdin and run.stdout
        deadline = time.monotonic() + 120
        while run.stdin.write(b"\n") and (answer := run.stdout.readline().strip()) != expected:
            self.assertLess(time.monotonic(), deadline, answer)
            time.sleep(0.05)

    def test_free_lists_can_be_kept(self) -> None:
        profile = self.profile(sys.executable, "reused.py", JEMALLOC_PROF_FREE_LISTS="keep")
        self.assertGreater(profile.size("drop"), 3)

    def test_containers_are_freed_as_without_the_agent(self) -> None:
        for python in given("PYTHONS"):
            with self.subTest(python):
                stacks = self.profile(python, "deallocating.py", view="allocs", rate="512KiB").stacks
                names = next(it.names for it in stacks if it.has("Closing.__del__") and it.size > 8 * MIB)
                self.assertEqual(names[names.index("release") + 1], "Closing.__del__")

    def test_a_generators_label_is_not_its_callers(self) -> None:
        expected = {
            **{f"{name} {at}": name for name in ("first", "second") for at in ("begins", "goes on")},
            **dict.fromkeys(["between", "second ends", "stack's caller", "last"]),
            **dict.fromkeys(["stream's caller", "caller's task"]),
            **dict.fromkeys(["manager", "async manager"], "managed"),
            **dict.fromkeys(["first ends", "later"], "later"),
            "caller": "caller",
            "in a stack": "stacked",
            "stream goes on": "stream",
            "stream's task": "fetch",
        }
        for python in given("PYTHONS"):
            with self.subTest(python):
                held = [it.labels for it in self.profile(python, "generators.py").stacks if it.size >= MIB]
                found = {(it["at"], it.get("job")) for it in held if "at" in it}
                self.assertEqual(found, set(expected.items()))

    def test_a_label_raises_nothing_where_bytecode_cannot_be_read(self) -> None:
        script = f"""from jemalloc_prof import label
def huge():
    with label("a", "b"): yield 0x{"f" * 4096} > 0
class Late:
    def rows(self, label=label):
        with label("a", "b"): yield 1
    def __del__(self): print(*self.rows(), flush=True)
late = Late()
print(*huge())"""
        self.assertEqual(subprocess.check_output([sys.executable, "-c", script]), b"True\n1\n")

    def test_pprof_counts_small_objects_by_pythons_sizes(self) -> None:
        # jemalloc would give each 320 bytes, and Python gives it 272.
        script = """from jemalloc_prof import pprof
def keep(): return list(map(bytes, 100_000 * [272 - 33]))
kept = keep()
open("own.pb.gz", "wb").write(pprof())"""
        for allocator in ("", "jemalloc"):
            self.profile(sys.executable, "-c", script, rate="2KiB", allocator=allocator)
            for column, each in (("inuse_objects", 1), ("inuse_space", 272 + 8)):
                top = jeheap("top", "--json", "-c", column, "--focus", "^keep$", "own.pb.gz")
                self.assertAlmostEqual(top["total"]["value"] / (100_000 * each), 1, delta=0.05)

    def test_an_unknown_build_has_a_gap(self) -> None:
        profile = self.profile(os.environ["PYTHON_WITHOUT_GIL"], "-c", "pass")
        self.assertIn("unsampled", profile.gaps)
        self.assertIn("its Python objects are unseen", profile.notes)

    def test_forked_workers_pick_different_objects(self) -> None:
        script = """import os
for _ in range(200):
    if os.fork() == 0:
        def keep(): return [bytes(367) for _ in range(250)]
        kept = keep()
        os._exit(0)
    os.wait()"""
        row = self.profile(sys.executable, "-S", "-c", script, rate="512KiB").row("keep.<locals>.<listcomp>")
        # A child has a chance of one in five to pick any, so they would all have one, or none.
        self.assertAlmostEqual(row["value"], 200 * 250 * 400, delta=15e6)

    def test_a_subinterpreter(self) -> None:
        inner = "import os\\ndef inner(): return bytes(16 << 20)\\nkept = inner(); os._exit(0)"
        script = f"import _xxsubinterpreters as s; s.run_string(s.create(), '{inner}')"
        self.assertAlmostEqual(self.profile(sys.executable, "-c", script).size("inner"), 16, delta=5)

    def test_a_program_that_embeds_python_keeps_its_own_frames(self) -> None:
        profile = self.profile("./embedded", "known.py")
        self.assert_marked_lines_hold(profile, "known.py")
        self.assertAlmostEqual(profile.size("main", "<module>", "main", "parse"), 16, delta=1)

    def test_more_functions_than_named_frames(self) -> None:
        profile = self.profile(sys.executable, "many.py", rate="2KiB")
        self.assertGreater(sum(row["owner"].startswith("view_") for row in profile.rows), 39_900)

    def test_what_is_missing_is_said_with_its_fix(self) -> None:
        script = ["-c", "kept = bytes(16 << 20)"]
        for command, fix in (
            ([os.environ["PYTHON_WITHOUT_GIL"]], "another version or build"),
            ([sys.executable, "-X", "dev"], "PYTHONMALLOC=malloc"),
            (["./late"], "add that library to LD_PRELOAD"),
        ):
            profile = self.profile(*command, *script, view="peak")
            self.assertIn(fix, profile.notes)
            self.assertGreater(profile.size("Py_BytesMain"), 0)

    def test_the_fixes_work(self) -> None:
        library = os.environ["LIBPYTHON"]
        for profile in (
            self.profile(sys.executable, "-X", "dev", "known.py", PYTHONMALLOC="malloc"),
            self.profile("./late", "known.py", LD_PRELOAD=library),
        ):
            self.assertEqual(profile.notes, "")
            self.assertAlmostEqual(profile.size("small_objects"), 17, delta=6)

    def test_the_module_does_nothing_without_the_agent(self) -> None:
        script = "from jemalloc_prof import *\nwith label('a', 'b'): print(pprof())"
        self.assertEqual(subprocess.check_output([sys.executable, "-c", script]), b"b''\n")

    def test_part_of_pythons_own_suite(self) -> None:
        tests = "contextlib_async context coroutines exceptions frame generators sys_settrace weakref"
        names = [f"test_{name}" for name in tests.split()]
        # One of them needs SIGINT, which a shell's background jobs ignore.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        profile = self.profile(sys.executable, "-m", "test", *names, view="allocs", rate="4KiB")
        self.assert_whole(profile, "Python's suite")
        self.assertGreater(profile.size("TestCase.run"), 10)

    def test_pandas_under_gunicorn(self) -> None:
        command = [sys.executable, "-m", "gunicorn", "-w", "2", "-b", "127.0.0.1:0", "prices"]
        with (
            Path("gunicorn.log").open("w", encoding="utf-8") as log,
            subprocess.Popen([JEHEAP, "run", "-o", "out.pb.gz", *command], stderr=log) as run,
        ):
            try:
                deadline = time.monotonic() + 120
                while "Booting" not in (text := Path(log.name).read_text(encoding="utf-8")):
                    self.assertIsNone(run.poll(), text)
                    self.assertLess(time.monotonic(), deadline, text)
                    time.sleep(0.1)
                for _ in range(24):
                    with urlopen(text.split("Listening at: ")[1].split()[0], timeout=120) as answer:
                        self.assertEqual(answer.read(), b"loaded")
            finally:
                run.send_signal(signal.SIGTERM)
        profile = Profile("out.pb.gz")
        self.assert_whole(profile, "gunicorn")
        first = profile.rows[0]
        self.assertEqual(first["owner"], "load_prices")
        self.assertEqual(first["via"], "pandas.read_csv")
        # Each table has two columns of 500,000 numbers, and the last was being parsed.
        self.assertAlmostEqual(first["value"] / 8e6, 24 + 5, delta=6)
