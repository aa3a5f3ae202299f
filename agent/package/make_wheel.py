"""Packs jeheap, the agents and the Python module of an installed prefix as a wheel.

`cargo xtask dist` runs it: make_wheel.py PREFIX OUT VERSION PLATFORM_TAG
"""

from __future__ import annotations

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

METADATA = """\
Metadata-Version: 2.1
Name: jemalloc-prof
Version: {version}
Summary: A heap profiler for Python and its native extensions: jeheap run -- python app.py
License: BSD-2-Clause
Requires-Python: >=3.10
"""
WHEEL = """\
Wheel-Version: 1.0
Generator: jemalloc-prof
Root-Is-Purelib: false
Tag: {tag}
"""


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"{name},sha256={digest.rstrip(b'=').decode()},{len(content)}\n"


def make_wheel(prefix: Path, out: Path, version: str, platform: str) -> Path:
    stem, tag = f"jemalloc_prof-{version}", f"py3-none-{platform}"
    info = f"{stem}.dist-info"
    # pip puts `scripts` in the environment's bin, and `data` at its root. So jeheap
    # finds the agents in ../lib, as it does in any prefix.
    copied = {
        "jemalloc_prof.py": "share/jemalloc-prof/python/jemalloc_prof.py",
        f"{stem}.data/scripts/jeheap": "bin/jeheap",
        f"{stem}.data/data/lib/libjeheap.so": "lib/libjeheap.so",
        f"{stem}.data/data/lib/libjemalloc_prof.so": "lib/libjemalloc_prof.so",
        f"{info}/LICENSE": "share/doc/jemalloc/LICENSE.jemalloc-prof",
        f"{info}/LICENSE.jemalloc": "share/doc/jemalloc/COPYING",
    }
    files = {name: (prefix / source).read_bytes() for name, source in copied.items()}
    files[f"{info}/METADATA"] = METADATA.format(version=version).encode()
    files[f"{info}/WHEEL"] = WHEEL.format(tag=tag).encode()
    record = "".join(record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    path = out / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if ".data/" in name else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


if __name__ == "__main__":
    print(make_wheel(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))
