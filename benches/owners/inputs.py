"""inputs.py REPOSITORY: writes the inputs of the owners' corpus into the current directory."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def write(name: str, each: str, count: int, head: str = "", tail: str = "") -> None:
    """Writes `each` `count` times, with its number in place of every @."""
    Path(name).write_text(head + "".join(each.replace("@", str(i)) for i in range(count)) + tail)


def write_pdf(name: str, pages: int) -> None:
    kids = " ".join(f"{3 + i} 0 R" for i in range(pages))
    objects = ["/Type /Catalog /Pages 2 0 R", f"/Type /Pages /Count {pages} /Kids [{kids}]"]
    objects += ["/Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Resources << >>"] * pages
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj << {body} >> endobj\n"
    Path(name).write_text(
        f"{text}{table}trailer << /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    )


os.makedirs("python", exist_ok=True)
for module in ("argparse", "calendar", "configparser", "difflib", "inspect", "tarfile", "textwrap", "zipfile"):
    shutil.copy(Path(os.__file__).with_name(f"{module}.py"), f"python/{module}.py")
Path("manual.md").write_text("".join(page.read_text() for page in sorted(Path(sys.argv[1], "docs").glob("*.md"))))
records = [{"id": i, "name": f"user {i}", "city": f"city {i % 50}", "tags": ["a", "b"]} for i in range(20000)]
Path("records.json").write_text(json.dumps(records))
write_pdf("pages.pdf", 2000)

function = "struct s@ { int a; char *b; };\nint f@(struct s@ *p) { return p->a > @ ? p->a : *p->b; }\n"
write("big.c", function, 2000)
write("small.c", function, 200)
subprocess.run(["cc", "-g", "-fPIC", "-S", "big.c"], check=True)
subprocess.run(["cc", "-c", "big.s"], check=True)
write("api.i", "struct s@ { int a; char *b; };\nint f@(struct s@ *p);\n", 200, "%module api\n")
write("code.asm", "label@: mov rax, @\n  jmp label@\n", 5000)
write("Doxyfile", "", 0, "INPUT = small.c\nEXTRACT_ALL = YES\nGENERATE_LATEX = NO\nHAVE_DOT = NO\nQUIET = YES\n")
write("grammar.y", "item: \"key@\" rule@;\nrule@: 'a' item | 'b';\n", 300, "%%\n")
write("lexer.l", "word@[a-z]* { return @; }\n", 500, "%%\n")
write("macros.m4", "define(`m@', `text @ $1')m@(x)\n", 20000)
write("manual.rst", "Part @\n==========\n\nSome *text* with ``code``.\n\n- one\n- two\n\n", 500)
write("messages.proto", "message M@ { int32 a = 1; repeated string b = 2; }\n", 100, 'syntax = "proto3";\n')
write("names.txt", "host-@.example\n", 300)
write("page.html", '<tr><td><a href="/item/@">item @</a></td></tr>\n', 5000, "<table>", "</table>")
write("queries.sql", "SELECT a, sum(b) AS c FROM t@ WHERE d > @ GROUP BY a;\n", 20)
write("records.xml", '<user id="@"><name>user @</name></user>\n', 20000, "<users>", "</users>")
write("records.yaml", "- id: @\n  name: user @\n", 1500, "---\n")
write("rules.mk", "all: t@\nt@:\n\techo @\n", 5000)
write("rules.ninja", "build t@: say\n", 10000, "rule say\n  command = echo $out\n")
write("schema.fbs", "table T@ { a: int; b: [string]; }\n", 500)
write("script.cmake", 'set(v@ "value @")\nlist(APPEND all${v@} @)\n', 5000)
write("script.tcl", "", 0, 'for {set i 0} {$i < 100000} {incr i} { dict set d key$i [list $i "value $i"] }\n')
write("settings.toml", '[part@]\nname = "part @"\nsizes = [1, 2, @]\n', 2000)
write("table.csv", "@,user @,city\n", 20000, "id,name,city\n")
write("words.re", '"word@" [a-z]* { return @; }\n', 1000, "/*!re2c\n", "* { return -1; }\n*/\n")
