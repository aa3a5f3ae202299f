"""The worst cases for empty free lists: loops that do nothing but make and drop small objects.

reuse.py floats|containers ROUNDS
"""

import sys


def floats(rounds: int) -> None:
    place, speed = 1.0, 0.5
    for _ in range(rounds):
        force = -place * 0.01 - speed * 0.001
        speed = speed + force * 0.1
        place = place + speed * 0.1


def pair(number: int) -> tuple[object, object]:
    made = {"a": number, "b": [number, number]}
    return made["a"], made["b"]


def containers(rounds: int) -> None:
    for _ in range(rounds):
        pair(7)


{"floats": floats, "containers": containers}[sys.argv[1]](int(sys.argv[2]))
