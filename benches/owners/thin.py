"""thin.py PROFILE.pb.gz STEPS [PATH=NEUTRAL]...: prints a profile in the form of the owners' corpus.

The stacks are sorted from the leaf outwards and laid end to end. The one at each of STEPS even steps is kept, with
the bytes of its steps. So a leaf with its callers keeps its share to within one step, however many stacks it is
spread over. The rules also go by each `main` and by each call between Rust crates, so a stack of each is kept too.
"""

import gzip
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple


class Function(NamedTuple):
    name: str
    file: str
    is_rust: bool


class Location(NamedTuple):
    binary: str
    offset: int
    functions: tuple[Function, ...]


Stack = tuple[Location, ...]


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] > 127:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


class Message:
    """A protobuf message. A field's number is as in pprof's profile.proto."""

    def __init__(self, data: bytes) -> None:
        self.numbers: dict[int, int] = defaultdict(int)
        self.chunks: dict[int, list[bytes]] = defaultdict(list)
        at = 0
        while at < len(data):
            key, at = varint(data, at)
            start = at
            value, at = varint(data, at)
            if key & 7 == 2:
                start, at = at, at + value
            self.numbers[key >> 3] = value
            self.chunks[key >> 3].append(data[start:at])

    def messages(self, field: int) -> list["Message"]:
        return [Message(chunk) for chunk in self.chunks[field]]

    def repeated(self, field: int) -> Iterator[int]:
        data, at = b"".join(self.chunks[field]), 0
        while at < len(data):
            value, at = varint(data, at)
            yield value


def read(path: str) -> tuple[list[str], Counter[Stack]]:
    """Returns the mapped files, and the bytes that each stack has allocated."""
    with gzip.open(path) as file:
        profile = Message(file.read())
    text = [chunk.decode(errors="replace") for chunk in profile.chunks[6]]
    mappings = {it.numbers[1]: it.numbers for it in profile.messages(3)}
    functions = {}
    for fields in (it.numbers for it in profile.messages(5)):
        is_rust = re.match(r"_R|_ZN.*17h[0-9a-f]{16}E", text[fields[3]]) is not None
        functions[fields[1]] = Function(text[fields[2]], text[fields[4]], is_rust)
    locations = {}
    for it in profile.messages(4):
        mapping = mappings.get(it.numbers[2], defaultdict(int))
        inlined = tuple(functions[line.numbers[1]] for line in it.messages(4))
        offset = 0 if inlined else it.numbers[3] - mapping[2] + mapping[4]
        locations[it.numbers[1]] = Location(text[mapping[5]], offset, inlined)
    column = [text[it.numbers[1]] for it in profile.messages(1)].index("alloc_space")
    stacks: Counter[Stack] = Counter()
    for sample in profile.messages(2):
        stacks[tuple(locations[at] for at in sample.repeated(1))] += list(sample.repeated(2))[column]
    return list(dict.fromkeys(text[it[5]] for it in mappings.values())), stacks


def evidence(stack: Stack) -> set[str]:
    functions = [function for location in stack for function in location.functions]
    crates = [it.name.lstrip("<&").split("::")[0] for it in functions if it.is_rust]
    crates = [name for name in crates if name.isidentifier() and name not in ("alloc", "core", "std")]
    mains = {it.name for it in functions if re.fullmatch(r"(\w+::)?main", it.name)}
    return mains | {f"{caller} {callee}" for callee, caller in pairwise(crates)}


def thin(stacks: Counter[Stack], steps: int) -> Counter[Stack]:
    kept: Counter[Stack] = Counter()
    total, passed, taken = stacks.total(), 0, 0
    for stack in sorted(stacks):
        passed += stacks[stack]
        if more := round(passed * steps / total) - taken:
            kept[stack], taken = more * total // steps, taken + more
    seen = {fact for stack in kept for fact in evidence(stack)}
    for stack, _ in stacks.most_common():
        if not (facts := evidence(stack)) <= seen:
            kept[stack] = 1
            seen |= facts
    return kept


def lines(binaries: list[str], stacks: Counter[Stack]) -> Iterator[str]:
    """The form is described in profile/tests/it/owner_corpus.rs."""
    locations = sorted({location for stack in stacks for location in stack})
    used = {it.binary for it in locations}
    numbers: dict[Location, int] = {}
    for binary in dict.fromkeys([*binaries, *sorted(used)]):
        if binary not in used and ".so" in binary:
            continue
        yield f"binary {binary}"
        file = ""
        inside = [it for it in locations if it.binary == binary]
        for location in sorted(inside, key=lambda it: [function.file for function in it.functions]):
            numbers[location] = len(numbers) + 1
            if not location.functions:
                yield f"{len(numbers)} at {location.offset:x}"
            for depth, function in enumerate(location.functions):
                if function.file != file:
                    file = function.file
                    yield f"source {file}"
                yield f"{'+' if depth else len(numbers)} {'rs' if function.is_rust else 'fn'} {function.name}"
    before: list[int] = []
    for path, size in sorted(([numbers[it] for it in stack[::-1]], size) for stack, size in stacks.items()):
        shared = next((at for at, (a, b) in enumerate(zip(path, before, strict=False)) if a != b), None)
        shared = min(len(path), len(before)) if shared is None else shared
        yield " ".join(map(str, ["stack", size, shared, *path[shared:]]))
        before = path


if __name__ == "__main__":
    binaries, stacks = read(sys.argv[1])
    result = "\n".join(lines(binaries, thin(stacks, int(sys.argv[2]))))
    for path, neutral in (argument.split("=") for argument in sys.argv[3:]):
        result = result.replace(path, neutral)
    print(result)
