"""More functions than there are ids for a program's own named frames. Each keeps one object."""

import os

kept: list[bytes] = []
for number in range(40_000):
    source = f"def view_{number}(): kept.append(bytes(20_000))\nview_{number}()"
    exec(compile(source, f"/srv/views_{number}.py", "exec"), {"kept": kept})
os._exit(0)
