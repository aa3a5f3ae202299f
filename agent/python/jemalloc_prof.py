"""Labels and profiles for a program that runs under jemalloc-prof's agent.

Frames need no import. Where the agent is absent, nothing here has any effect.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import pairwise
from types import CellType, CodeType, FrameType
from typing import Any

__all__ = ["label", "pprof"]

# The agent finds this variable by its name, and reads it whenever it takes a sample.
# It holds keys and values by turns, the innermost label first.
# A generator shares its caller's context, so the key of a generator's label is a pair: a cell
# with the generator's frame, and the text. Such a label counts only under that frame.
_labels: ContextVar[tuple[Any, ...]] = ContextVar("jemalloc_prof.labels", default=())

# Flags of code.
_GENERATOR, _ASYNC_GENERATOR = 0x20, 0x200


def _generator(frame: FrameType | None) -> FrameType | None:
    """The frame whose `with` statement has led to this one, if it may yield inside the block."""
    while frame is not None:
        code, caller = frame.f_code, frame.f_back
        if code.co_flags & (_GENERATOR | _ASYNC_GENERATOR):
            # A generator under @contextmanager yields so that its caller has the label.
            if caller is None or not _is_contextlib(caller):
                try:
                    return frame if _may_yield(code, frame.f_lasti) else None
                except (ImportError, TypeError, ValueError):
                    return frame  # Python is ending, or a constant has no hash or no repr.
        elif not _is_contextlib(frame) and code.co_name not in ("__enter__", "__aenter__"):
            break
        frame = caller
    return None


@lru_cache(maxsize=1024)
def _may_yield(code: CodeType, at: int) -> bool:
    """False if a `with` statement begins at this offset, and its block has no `yield`."""
    import dis  # Few programs set labels in generators.

    bytecode = dis.Bytecode(code)
    steps = list(bytecode)
    pairs = list(pairwise(steps))
    yields = [
        step.offset
        for last, step in pairs
        if step.opname in ("YIELD_VALUE", "YIELD_FROM")
        # An `await` is made of the same instructions.
        and (code.co_flags & _GENERATOR or step.opname == "YIELD_VALUE" and last.opname != "SEND")
    ]
    last, step = [pair for pair in pairs if pair[1].offset <= at][-1]
    if step.opname == "SETUP_WITH":
        return any(at < offset < step.argval for offset in yields)
    if step.opname != "BEFORE_WITH" and (last.opname, last.argrepr) != ("LOAD_SPECIAL", "__enter__"):
        return True

    def handlers(offset: int) -> list[int]:
        """From the innermost. An outer one covers the code of an inner one."""
        found: list[int] = []
        entries = getattr(bytecode, "exception_entries", ())
        while more := [it.target for it in entries if it.start <= offset < it.end and it.target not in found]:
            found.append(offset := more[0])
        return found

    own = handlers(next(it.offset for it in steps if it.offset > at))
    return not own or any(own[0] in handlers(offset) for offset in yields)


def _is_contextlib(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "contextlib" and "enter" in frame.f_code.co_name


def _part(labels: tuple[Any, ...], *, of_generators: bool) -> tuple[Any, ...]:
    """The labels of generators that are still in their blocks, or else all the others."""
    part: tuple[Any, ...] = ()
    for key, value in zip(labels[::2], labels[1::2], strict=True):
        is_pair = isinstance(key, tuple)
        if is_pair == of_generators and (not is_pair or key[0].cell_contents):
            part += (key, value)
    return part


def _suspended_first(labels: tuple[Any, ...]) -> tuple[Any, ...]:
    """A generator that is suspended now can only run inside the newest label's block."""
    first: tuple[Any, ...] = ()
    rest: tuple[Any, ...] = ()
    for key, value in zip(labels[::2], labels[1::2], strict=True):
        frame = key[0].cell_contents if isinstance(key, tuple) else None
        if frame is not None and frame.f_back is None:
            first += (key, value)
        else:
            rest += (key, value)
    return first + rest


@contextmanager
def label(key: str, value: str) -> Iterator[None]:
    """Gives a label to all that is allocated inside the `with` block.

    Like any context variable, it holds across `await`, and passes to the tasks that
    the block creates. An inner label with the same key takes its place. If the
    block has a `yield`, the label holds only while the generator runs.
    """
    for what, text in (("key", key), ("value", value)):
        if not isinstance(text, str):
            kind = type(text).__name__
            raise TypeError(f"a label's {what} must be a str, not {kind}; pass str({what})")
    # The agent reads only plain strings, and not a subclass such as a StrEnum.
    key, value, outer = str.__str__(key), str.__str__(value), _labels.get()
    cell = CellType(_generator(sys._getframe(1)))
    if cell.cell_contents:
        inner = ((cell, key), value, *outer)
    elif key in outer[::2]:
        at = 2 * outer[::2].index(key)
        inner = (key, value, *outer[:at], *outer[at + 2 :])
    else:
        inner = (key, value, *outer)
    token = _labels.set(inner := _suspended_first(inner))
    try:
        yield
    finally:
        last = _labels.get()
        plain, cell.cell_contents = last if cell.cell_contents else outer, None
        try:
            _labels.reset(token)
        except ValueError:
            pass  # An abandoned block may be closed in another context, which must not change.
        else:
            # With generators, blocks need not end in the order in which they began.
            if last is not inner:
                _labels.set(_part(last, of_generators=True) + _part(plain, of_generators=False))


def pprof(view: str = "heap") -> bytes:
    """This process's profile as gzipped pprof, or b"" where the agent is absent.

    `view` is a route with any parameters, such as "peak" or "leaks?older_than=10m".
    Raises OSError, with the cause, if the agent cannot make that profile.
    """
    import ctypes  # Most programs only set labels.

    agent = ctypes.CDLL(None)
    if not hasattr(agent, "je_prof_write"):
        return b""
    pieces: list[bytes] = []

    def write(_opaque: int | None, data: int, length: int) -> int:
        pieces.append(ctypes.string_at(data, length))
        return 0

    writer = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    code = agent.je_prof_write(view.encode(), writer(write), None)
    if code != 0:
        agent.je_prof_error.restype = ctypes.c_char_p
        raise OSError(code, agent.je_prof_error().decode())
    return b"".join(pieces)
