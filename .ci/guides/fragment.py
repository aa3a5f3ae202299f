"""Runs a fragment of Python from the guides, with what it takes for granted. Then it handles one request."""

import asyncio
import ctypes
import runpy
import sys
from types import SimpleNamespace

kept: list[bytearray] = []


async def respond(request: SimpleNamespace) -> None:
    kept.append(bytearray(32 << 20))


defined = runpy.run_path(sys.argv[1], {"ctypes": ctypes, "respond": respond, "handle": respond})
asyncio.run(defined["handle"](SimpleNamespace(tenant="acme")))
