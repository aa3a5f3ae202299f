"""The guides' `app.py`. With the argument `cache`, it has a regression."""

import json
import sys

from jemalloc_prof import label

ITEMS = "[" + ",".join(f'{{"id": {n}, "name": "item {n}"}}' for n in range(100_000)) + "]"


def load_catalog() -> object:
    return json.loads(ITEMS)


def cache_pages() -> list[str]:
    pages = []
    for number in range(10_000):
        pages.append(f"<p>page {number}</p>" * 100)
    return pages


with label("tenant", "acme"):
    catalog = load_catalog()
    pages = cache_pages() if "cache" in sys.argv else []
