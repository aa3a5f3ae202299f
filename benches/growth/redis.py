"""Plays a plan on a redis server: `redis.py SOCKET PLAN`. `Step` in shapes.py has the format."""

import os
import socket
import sys
import time
from collections import Counter


def commands(verb: str, store: str, kind: str, keys: range, value: str) -> list[list[object]]:
    match verb, kind.removesuffix("+box").split(":"):
        case "add", ["list"]:
            return [["RPUSH", store, value] for _ in keys]
        case "take", ["list"]:
            return [["LTRIM", store, len(keys), -1]]
        case "add", ["hash"]:
            return [["HSET", store, key, value] for key in keys]
        case "add", ["keys"]:
            return [["SET", f"{store}:{key}", value] for key in keys]
        case "add", ["keys", milliseconds]:
            return [["SET", f"{store}:{key}", value, "PX", milliseconds] for key in keys]
        case "add", ["set"]:
            return [["SADD", store, f"{key}{value}"] for key in keys]
        case "take", ["set"]:
            return [["SPOP", store, len(keys)]]
        case "drop", _:
            return [["DEL", store]]
    raise ValueError(f"cannot {verb} {kind}")


def encode(command: list[object]) -> str:
    return f"*{len(command)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in map(str, command))


def main() -> None:
    with socket.socket(socket.AF_UNIX) as server, open(sys.argv[2]) as plan:
        while server.connect_ex(sys.argv[1]):
            time.sleep(0.02)
        server.sendall(encode(["CLIENT", "REPLY", "OFF"]).encode())
        os.write(1, b"ready 0 0\n")
        start = time.monotonic()
        used: Counter[str] = Counter()
        for at, verb, store, kind, _, count, size, _, _ in map(str.split, plan):
            early = start + float(at) - time.monotonic()
            if early > 0:
                time.sleep(early)
            elif early < -2:
                print("late", flush=True)
            keys = range(used[store], used[store] + int(count))
            used[store] = keys.stop
            server.sendall("".join(map(encode, commands(verb, store, kind, keys, "x" * int(size)))).encode())
        server.sendall(encode(["SHUTDOWN"]).encode())


main()
