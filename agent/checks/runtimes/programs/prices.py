"""A WSGI application that keeps a pandas table for each request."""

import io
from collections.abc import Callable

import pandas  # type: ignore

TEXT = "id,price\n" + "".join(f"{row},{row / 4}\n" for row in range(500_000))
cache: list[object] = []


def load_prices() -> None:
    cache.append(pandas.read_csv(io.StringIO(TEXT)))


def application(_environ: object, respond: Callable[[str, list[object]], None]) -> list[bytes]:
    load_prices()
    respond("200 OK", [])
    return [b"loaded"]
