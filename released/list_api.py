#!/usr/bin/env python3
"""Prints Rust that compiles only while every public item of some crates is still as it is today.

Usage: list_api.py CRATE.json...

The files are rustdoc's JSON, format 57. A kind of item that this script does not know stops it,
so that nothing is left out unnoticed. See "What was released" in docs/building.md.
"""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

Json = Any

HEADER = """\
//! Frozen: every public item of this release, as `list_api.py` printed it. Never edit it.
//! If a line does not compile, code that was written against this release does not either.
#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]"""

# Code cannot name these on stable Rust.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
# Only with these features does a program depend on the crate at all.
CRATE_FEATURES = {"jeheap": "jeheap", "jemalloc_src": "jemalloc-src"}


def angled(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


def gates(item: Json) -> set[str]:
    """The features that the item's own `#[cfg]` asks for."""
    attributes = [str(attribute) for attribute in item["attrs"] if "CfgTrace" in str(attribute)]
    return set(re.findall(r'name: "feature", value: Some\("(\w+)"\)', " ".join(attributes)))


class Crate:
    """One crate's rustdoc, and how to write its types and checks as source."""

    def __init__(self, doc: Json) -> None:
        self.doc = doc
        self.root = self.item(doc["root"])
        self.exports = list(self.walk(self.root, self.root["name"], set()))
        self.paths = {item["id"]: path for path, item, _ in self.exports}
        self.self_type = "Self"
        # What an elided lifetime stands for in the type that is being written.
        self.elided = "'_"

    def item(self, number: int) -> Json:
        return self.doc["index"][str(number)]

    def walk(self, module: Json, prefix: str, features: set[str]) -> Iterator[tuple[str, Json, set[str]]]:
        """Each public path, with its item and the features that it needs."""
        for item in map(self.item, module["inner"]["module"]["items"]):
            name, needed = item["name"], features | gates(item)
            if use := item["inner"].get("use"):
                name = use["name"]
                item = self.doc["index"].get(str(use["id"]), item)
                if use["is_glob"]:
                    yield from self.walk(item, prefix, needed)
                    continue
            if "module" in item["inner"]:
                yield from self.walk(item, f"{prefix}::{name}", needed)
            else:
                yield f"{prefix}::{name}", item, needed | gates(item)

    def path_of(self, number: int) -> str:
        if number in self.paths:
            return self.paths[number]
        # rustdoc gives another crate's items by where they are defined, which may be private.
        crate, *modules, name = self.doc["paths"][str(number)]["path"]
        if crate in ("core", "alloc", "std"):
            return "::".join(["std", *modules[:1], name])
        if crate == "tracing_subscriber":
            return "::".join([crate, *modules[:1], name])
        return f"{crate}::{name}"

    def path(self, path: Json, more: tuple[str, ...] = ()) -> str:
        name, args = self.path_of(path["id"]), path["args"] or {}
        if call := args.get("parenthesized"):
            return name + self.call(call["inputs"], call["output"])
        args = args.get("angle_bracketed", {"args": [], "constraints": []})
        parts = [self.type(arg["type"]) if "type" in arg else self.lifetime(arg["lifetime"]) for arg in args["args"]]
        for constraint in args["constraints"]:
            binding = constraint["binding"]
            if "equality" in binding:
                parts.append(f"{constraint['name']} = {self.type(binding['equality']['type'])}")
            else:
                parts.append(f"{constraint['name']}: {self.bounds(binding['constraint'])}")
        return name + angled([*parts, *more])

    def call(self, inputs: list[Json], output: Json) -> str:
        outer, self.elided = self.elided, "'_"
        text = f"({', '.join(map(self.type, inputs))})" + (f" -> {self.type(output)}" if output else "")
        self.elided = outer
        return text

    def lifetime(self, name: str | None) -> str:
        return self.elided if name in (None, "'_") else str(name)

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for bound in bounds:
            if trait := bound.get("trait_bound"):
                maybe = "?" if trait["modifier"] == "maybe" else ""
                parts.append(self.binder(trait) + maybe + self.path(trait["trait"]))
            elif "use" in bound:
                parts.append(f"use<{', '.join(name for arg in bound['use'] for name in arg.values())}>")
            else:
                parts.append(self.lifetime(bound["outlives"]))
        return " + ".join(parts)

    def binder(self, owner: Json) -> str:
        names = [param["name"] for param in owner["generic_params"]]
        return f"for{angled(names)} " if names else ""

    def type(self, node: Json) -> str:
        ((kind, it),) = node.items()
        match kind:
            case "resolved_path":
                return self.path(it)
            case "generic" | "primitive":
                return str({"Self": self.self_type, "never": "!"}.get(it, it))
            case "borrowed_ref":
                lifetime = f"{self.lifetime(it['lifetime'])} ".replace("'_ ", "")
                return f"&{lifetime}{'mut ' * it['is_mutable']}{self.pointee(it['type'])}"
            case "raw_pointer":
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.pointee(it['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, it))}{',' * (len(it) == 1)})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(it)}"
            case "dyn_trait":
                traits = [self.binder(trait) + self.path(trait["trait"]) for trait in it["traits"]]
                return "dyn " + " + ".join(traits + [it["lifetime"]] * bool(it["lifetime"]))
            case "function_pointer":
                abi = "" if it["header"]["abi"] == "Rust" else 'extern "C" '
                call = self.call([arg for _, arg in it["sig"]["inputs"]], it["sig"]["output"])
                return f"{self.binder(it)}{'unsafe ' * it['header']['is_unsafe']}{abi}fn{call}"
            case "qualified_path":
                return f"<{self.type(it['self_type'])} as {self.path(it['trait'])}>::{it['name']}"
        raise NotImplementedError(kind)

    def pointee(self, node: Json) -> str:
        return f"({self.type(node)})" if node.keys() & {"dyn_trait", "impl_trait"} else self.type(node)

    def generics(self, *scopes: Json) -> tuple[list[str], list[str], str]:
        """The lifetimes, the type parameters and a `where` clause with all their bounds."""
        lifetimes, types, clauses = [], [], []
        for scope in scopes:
            for param in scope["params"]:
                name, kind = param["name"], param["kind"]
                if "lifetime" in kind:
                    lifetimes.append(name)
                    clauses += [f"{name}: {other}" for other in kind["lifetime"]["outlives"]]
                elif not kind["type"]["is_synthetic"]:
                    types.append(name)
                    if bounds := kind["type"]["bounds"]:
                        clauses.append(f"{name}: {self.bounds(bounds)}")
            for predicate in scope["where_predicates"]:
                it = predicate["bound_predicate"]
                clauses.append(f"{self.binder(it)}{self.type(it['type'])}: {self.bounds(it['bounds'])}")
        return lifetimes, types, f" where {', '.join(clauses)}" if clauses else ""

    def function(self, path: str, function: Json, *scopes: Json) -> str:
        """A function with the same signature, which calls it."""
        header, inputs, output = function["header"], function["sig"]["inputs"], function["sig"]["output"]
        lifetimes, types, where = self.generics(*scopes, function["generics"])
        args = [f"a{at}: {self.type(arg)}" for at, (_, arg) in enumerate(inputs)]
        if inputs and inputs[0][0] == "self" and "borrowed_ref" in inputs[0][1]:
            receiver = inputs[0][1]["borrowed_ref"]
            self.elided = receiver["lifetime"] or "'this"
            lifetimes += [self.elided] * (self.elided not in lifetimes)
            args[0] = f"a0: &{self.elided} {'mut ' * receiver['is_mutable']}{self.self_type}"
        result = f" -> {self.type(output)}" if output else ""
        self.elided = "'_"
        own_types = self.generics(function["generics"])[1]
        body = f"{path}{'::' * bool(own_types)}{angled(own_types)}({', '.join(f'a{at}' for at in range(len(args)))})"
        body += ".await" * header["is_async"]
        if header["is_unsafe"]:
            body = f"unsafe {{ {body} }}"
        kind = "const " * header["is_const"] + "async " * header["is_async"]
        return f"{kind}fn f{angled(lifetimes + types)}({', '.join(args)}){result}{where} {{ {body} }}"

    def fields(self, kind: Json) -> tuple[list[tuple[str, str]], bool]:
        """The public fields of a structure or variant with their types, and whether those are all."""
        if isinstance(kind, str):
            return [], True
        named = kind.get("plain") or kind.get("struct")
        numbers = named["fields"] if named else kind["tuple"]
        items = [self.item(number) for number in numbers if number is not None]
        complete = not named["has_stripped_fields"] if named else None not in numbers
        return [(item["name"], self.type(item["inner"]["struct_field"])) for item in items], complete

    def data_type(self, path: str, item: Json) -> Iterator[str]:
        ((kind, it),) = item["inner"].items()
        lifetimes, types, where = self.generics(it["generics"])
        params = angled(lifetimes + types)
        this = path + params
        yield f"fn f{params}(_: &{this}){where} {{}}"
        variants = [self.item(number) for number in it.get("variants", [])]
        shapes = [(f"{path}::{v['name']}", v, v["inner"]["variant"]["kind"]) for v in variants]
        for name, owner, shape in shapes if kind == "enum" else [(path, item, it["kind"])]:
            fields, complete = self.fields(shape)
            gate = self.gated(gates(owner))
            for field, of in fields:
                body = f"let {name} {{ {field}: y, .. }} = x else {{ panic!() }}; y"
                yield f"{gate}fn f{params}(x: &{this}) -> *const {of}{where} {{ {body} }}"
            # The C header lets its structures gain members at their end.
            if complete and "non_exhaustive" not in owner["attrs"] and "::je_prof_" not in name:
                if isinstance(shape, str):
                    value = name
                elif "tuple" in shape:
                    value = f"{name}({', '.join('panic!()' for _ in fields)})"
                else:
                    value = f"{name} {{ {', '.join(f'{field}: panic!()' for field, _ in fields)} }}"
                yield f"{gate}fn f{params}() -> {this}{where} {{ {value} }}"
        if kind == "enum":
            arms = [f"{self.gated(gates(variant))}{name} {{ .. }} => {{}}" for name, variant, _ in shapes]
            arms += ["_ => {}"] * ("non_exhaustive" in item["attrs"])
            yield f"fn f{params}(x: &{this}){where} {{ match x {{ {' '.join(arms)} }} }}"
        yield from self.impls(it["impls"], it["generics"])

    def impls(self, numbers: list[int], declared: Json) -> Iterator[str]:
        # Traits that hold under the same conditions share a line.
        traits: dict[tuple[str, str, str, str], list[str]] = {}
        for block in map(self.item, numbers):
            it = block["inner"]["impl"]
            if it["blanket_impl"] or it["is_negative"]:
                continue
            if it["trait"] and it["trait"]["path"].split("::")[-1] in UNSTABLE_TRAITS:
                continue
            self.elided = "'any"
            this = self.self_type = self.type(it["for"])
            members = [self.item(number) for number in it["items"]]
            bindings = tuple(
                f"{member['name']} = {self.type(alias['type'])}"
                for member in members
                if (alias := member["inner"].get("assoc_type"))
            )
            trait = self.path(it["trait"], bindings) if it["trait"] else ""
            self.elided = "'_"
            anonymous = [{"name": "'any", "kind": {"lifetime": {"outlives": []}}}] * ("'any" in this + trait)
            scopes = [{"params": anonymous, "where_predicates": []}, it["generics"]]
            if trait:
                lifetimes, types, where = self.generics(*scopes)
                if implied := self.generics(declared)[2].replace("?std::marker::Sized + ", ""):
                    # rustdoc may leave the type's own bounds out.
                    where = implied + where.replace(" where", ",", 1)
                key = (", ".join(lifetimes + types), ", ".join([*types, this]), where, this)
                traits.setdefault(key, []).append(trait)
                continue
            for member in members:
                path = f"<{this}>::{member['name']}"
                if function := member["inner"].get("function"):
                    check = self.function(path, function, *scopes)
                else:
                    check = f"const C: {self.type(member['inner']['assoc_const']['type'])} = {path};"
                yield self.gated(gates(block) | gates(member)) + check
        for (params, args, where, _), names in traits.items():
            bound = f"{params}{', ' * bool(params)}X: ?Sized + {' + '.join(names)}"
            yield f"fn has<{bound}>(){where} {{}} fn f<{params}>(){where} {{ has::<{args}>() }}".replace("f<>", "f")

    def trait(self, path: str, it: Json) -> Iterator[str]:
        """An implementation of it, as a user would write one."""
        self.self_type = "Self"
        methods = []
        for member in map(self.item, it["items"]):
            sig = member["inner"]["function"]["sig"]
            args = ", ".join(f"{name}: {self.type(arg)}" for name, arg in sig["inputs"])
            result = self.type(sig["output"]) if sig["output"] else "()"
            methods.append(f"fn {member['name']}({args}) -> {result} {{ panic!() }}")
        yield f"struct S; {'unsafe ' * it['is_unsafe']}impl {path} for S {{ {' '.join(methods)} }}"
        if it["is_dyn_compatible"]:
            yield f"fn f(_: &dyn {path}) {{}}"

    def checks(self, path: str, item: Json) -> Iterator[str]:
        ((kind, it),) = item["inner"].items()
        match kind:
            case "function":
                yield self.function(path, it)
            case "struct" | "enum":
                yield from self.data_type(path, item)
            case "trait":
                yield from self.trait(path, it)
            case "constant":
                yield f"const C: {self.type(it['type'])} = {path};"
            case "static":
                pointer = "mut" if it["is_mutable"] else "const"
                yield f"fn f() -> *{pointer} {self.type(it['type'])} {{ &raw {pointer} {path} }}"
            case "type_alias":
                params = angled([param["name"] for param in it["generics"]["params"]])
                yield f"fn f{params}(x: *mut {path}{params}) -> *mut {self.type(it['type'])} {{ x }}"
            case "use" if self.doc["paths"][str(it["id"])]["kind"] in ("struct", "enum"):
                yield f"fn f(x: {path}) -> {self.path_of(it['id'])} {{ x }}"
            case "use" | "extern_crate":
                yield f"use {path} as _;"
            case _:
                raise NotImplementedError(f"{path} is a {kind}")

    @staticmethod
    def gated(features: set[str]) -> str:
        return "".join(f'#[cfg(feature = "{feature}")] ' for feature in sorted(features))


def main() -> None:
    print(HEADER)
    for name in sys.argv[1:]:
        with open(name, encoding="utf-8") as file:
            crate = Crate(json.load(file))
        own = {feature for owner, feature in CRATE_FEATURES.items() if owner == crate.root["name"]}
        for path, item, features in sorted(crate.exports, key=lambda export: export[0]):
            print(f"\n// {path}")
            for check in crate.checks(path, item):
                print(f"{crate.gated(own | features)}const _: () = {{ {check} }};")


if __name__ == "__main__":
    main()
