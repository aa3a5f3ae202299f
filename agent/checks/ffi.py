"""Calls the preloaded agent through ctypes, and prints a profile with 32 MiB under a label."""

import ctypes
import errno
import gzip
import sys

agent = ctypes.CDLL(None)
agent.je_prof_error.restype = ctypes.c_char_p

assert agent.je_prof_push_label(b"tenant", b"acme") == 0
kept = ctypes.create_string_buffer(32 << 20)
assert agent.je_prof_pop_entry() == 0

size = ctypes.c_size_t(0)
assert agent.je_prof_copy(b"heap", None, ctypes.byref(size)) == errno.ENOSPC
assert str(size.value).encode() in agent.je_prof_error()
size.value += 1 << 16
profile = ctypes.create_string_buffer(size.value)
assert agent.je_prof_copy(b"heap", profile, ctypes.byref(size)) == 0, agent.je_prof_error()
sys.stdout.buffer.write(profile.raw[: size.value])

holes = ctypes.create_string_buffer(1 << 20)
size.value = len(holes)
assert agent.je_prof_copy(b"fragmentation", holes, ctypes.byref(size)) == 0, agent.je_prof_error()
assert b"view: fragmentation" in gzip.decompress(holes.raw[: size.value])
