"""Parses, changes and writes JSON documents, and keeps the latest few."""

import json
from collections import deque

ORDERS = [
    {
        "id": at,
        "customer": f"customer {at}",
        "lines": [{"item": f"item {n}", "price": n / 4} for n in range(8)],
    }
    for at in range(500)
]
text = json.dumps(ORDERS)
recent: deque[object] = deque(maxlen=20)
for _ in range(500):
    orders = json.loads(text)
    for order in orders:
        order["total"] = sum(line["price"] for line in order["lines"])
    recent.append(orders)
    json.dumps(orders)
