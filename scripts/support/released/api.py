"""Compares what cargo-semver-checks does not: paths that lead into another crate, types, and features.

usage: api.py RELEASED_DOC TODAYS_DOC RELEASED_TREE TODAYS_TREE

Types must be the same, so a parameter that merely became more general is reported too. That can
break a caller's type inference; if it is worth it, name the item in ACCEPTED and say why.
"""

import json
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ACCEPTED: set[str] = set()

ROOTS = ["transport", "transport_conformance"]
PARTS = ["transport_core", "transport_aggregate", "transport_pgas"]
# Fields that change without changing what a caller can write.
NOISE = {"id", "has_body", "is_const", "value", "expr", "impls", "implementations", "is_stripped"}

Json = Any


class Api:
    """Every public path under the roots, with a description of the item that it leads to."""

    def __init__(self, folder: Path):
        self.crates = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
        self.definitions = {
            (tuple(summary["path"]), summary["kind"]): (crate, crate["index"][key])
            for crate in self.crates.values()
            for key, summary in crate["paths"].items()
            if summary["crate_id"] == 0 and key in crate["index"]
        }
        self.items: dict[str, set[str]] = {}
        for name in ROOTS:
            crate = self.crates[name]
            self.add(name, crate, crate["index"][str(crate["root"])])

    def add(self, path: str, crate: Json, item: Json) -> None:
        [(kind, inner)] = item["inner"].items()
        descriptions = self.items.setdefault(path, set())
        if kind in (
            "function",
            "constant",
            "static",
            "type_alias",
            "struct_field",
            "assoc_const",
            "assoc_type",
        ):
            descriptions.add(json.dumps(plain(inner, crate)))
        elif kind in ("struct", "enum", "union", "trait"):
            descriptions.add(json.dumps(plain([inner["generics"], inner.get("bounds")], crate)))
        for name, owner, member in self.members(crate, kind, inner):
            if member is None:
                self.items.setdefault(f"{path}::{name}", set())
            else:
                self.add(f"{path}::{name}", owner, member)
        for block in children(crate, inner.get("impls", []) if isinstance(inner, dict) else []):
            self.add_impl(path, crate, block["inner"]["impl"])
        for block in children(crate, inner["implementations"] if kind == "trait" else []):
            self.add_impl(path, crate, block["inner"]["impl"])

    def add_impl(self, path: str, crate: Json, block: Json) -> None:
        if block["is_synthetic"] or block["blanket_impl"]:
            return
        header = json.dumps(plain([block["generics"], block["trait"], block["for"]], crate))
        for member in children(crate, block["items"]):
            if block["trait"] is None and member["visibility"] == "public":
                self.add(f"{path}::{member['name']}", crate, member)
                self.items[f"{path}::{member['name']}"].add(header)
        if block["trait"] and is_nameable(crate, block["trait"]["id"]):
            types = [
                item["inner"]
                for item in children(crate, block["items"])
                if "assoc_type" in item["inner"]
            ]
            name = f"{path} as {plain(block['trait'], crate)['path']}"
            self.items.setdefault(name, set()).add(header + json.dumps(plain(types, crate)))

    def members(self, crate: Json, kind: str, inner: Json) -> Iterator[tuple[str, Json, Json]]:
        """Each member's name, crate and item. One from another project has no item."""
        if kind in ("struct", "variant") and isinstance(inner["kind"], dict):
            [shape] = inner["kind"].values()
            ids = shape["fields"] if isinstance(shape, dict) else shape
        else:
            ids = (
                inner[{"enum": "variants"}.get(kind, "items")]
                if kind in ("module", "trait", "enum")
                else []
            )
        for item in children(crate, ids):
            if kind in ("module", "struct") and item["visibility"] != "public":
                continue
            if (use := item["inner"].get("use")) is None:
                if item["name"]:
                    yield item["name"], crate, item
                continue
            owner, target = self.resolve(crate, use["id"])
            if use["is_glob"] and target:
                [(target_kind, target_inner)] = target["inner"].items()
                yield from self.members(owner, target_kind, target_inner)
            else:
                yield use["name"], owner, target

    def resolve(self, crate: Json, key: int | None) -> tuple[Json, Json]:
        if str(key) in crate["index"]:
            return crate, crate["index"][str(key)]
        summary = crate["paths"].get(str(key), {"path": [""], "kind": ""})
        if summary["path"][0] in PARTS:
            return self.definitions[tuple(summary["path"]), summary["kind"]]
        return crate, None


def children(crate: Json, ids: list[int | None]) -> list[Json]:
    return [crate["index"][str(key)] for key in ids if str(key) in crate["index"]]


def is_nameable(crate: Json, key: int) -> bool:
    """Whether a user can name the trait. A derived `Clone` comes with one that is unstable."""
    item = crate["index"].get(str(key), {"visibility": "public"})
    name = crate["paths"].get(str(key), {"path": [""]})["path"][-1]
    return bool(item["visibility"] == "public" and name != "TrivialClone")


def plain(value: Json, crate: Json) -> Json:
    """Leaves out the names of parameters, and where a type is defined or how it was imported."""
    if isinstance(value, list):
        return [plain(inner, crate) for inner in value]
    if not isinstance(value, dict):
        return value
    kept = {name: plain(inner, crate) for name, inner in value.items() if name not in NOISE}
    if "path" in value:
        kept["path"] = crate["paths"].get(str(value["id"]), {"path": value["path"].split("::")})[
            "path"
        ][-1]
    if "is_c_variadic" in value:
        kept["inputs"] = [parameter for _name, parameter in kept["inputs"]]
    return kept


def features(tree: Path) -> Iterator[str]:
    for crate in ["transport", "transport-capi", "transport-cli"]:
        declared = tomllib.loads((tree / crate / "Cargo.toml").read_text())["features"]
        yield from (f"the feature {name} of {crate}" for name in declared)
        yield from (
            f"the default feature {name} of {crate}" for name in declared.get("default", [])
        )


def main() -> None:
    released_doc, todays_doc, released_tree, todays_tree = map(Path, sys.argv[1:])
    old, new = Api(released_doc).items, Api(todays_doc).items
    gone = [
        *(path for path in old if path not in new),
        *sorted({*features(released_tree)} - {*features(todays_tree)}),
    ]
    changed = [
        path for path in old if path in new and not old[path] <= new[path] and path not in ACCEPTED
    ]
    print(f"{len(old)} paths and their types compared")
    if gone or changed:
        sys.exit(
            "\n".join(
                [*(f"gone: {what}" for what in gone), *(f"changed: {path}" for path in changed)]
            )
        )


if __name__ == "__main__":
    main()
