"""Labels and profiles for a program that runs under jemalloc-prof's agent.

Frames need no import. Where the agent is absent, nothing here has any effect.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

__all__ = ["label", "pprof"]

# The agent finds this variable by its name, and reads it whenever it takes a sample.
# It holds keys and values by turns, the innermost label first.
_labels: ContextVar[tuple[str, ...]] = ContextVar("jemalloc_prof.labels", default=())


@contextmanager
def label(key: str, value: str) -> Iterator[None]:
    """Gives a label to all that is allocated inside the `with` block.

    Like any context variable, it holds across `await`, and passes to the tasks that
    the block creates. An inner label with the same key takes its place.
    """
    for what, text in (("key", key), ("value", value)):
        if not isinstance(text, str):
            kind = type(text).__name__
            raise TypeError(f"a label's {what} must be a str, not {kind}; pass str({what})")
    # The agent reads only plain strings, and not a subclass such as a StrEnum.
    key, value, outer = str.__str__(key), str.__str__(value), _labels.get()
    if key in outer[::2]:
        at = 2 * outer[::2].index(key)
        outer = outer[:at] + outer[at + 2 :]
    token = _labels.set((key, value, *outer))
    try:
        yield
    finally:
        # An abandoned generator may be closed in another context, which must not change.
        with suppress(ValueError):
            _labels.reset(token)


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
