"""The guides' `app.py`. With the argument `cache`, it has a regression."""

import json
import sys

from jemalloc_prof import label

ITEMS = json.dumps([{"id": n, "name": f"item {n}"} for n in range(100_000)])


def load_catalog() -> object:
    return json.loads(ITEMS)


def cache_pages() -> list[str]:
    return [f"<p>page {n}</p>" * 100 for n in range(10_000)]


with label("tenant", "acme"):
    catalog = load_catalog()
    pages = cache_pages() if "cache" in sys.argv else []
