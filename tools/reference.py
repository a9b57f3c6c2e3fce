"""Writes the manual's reference pages from crashfarm's own schemas and `--help`."""

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

NOTICE = (
    "<!-- `make docs` writes this page from `crashfarm {}`. Change the source, and not this. -->"
)


def forms(schema: Schema, types: Schema) -> Iterator[Schema]:
    """Yields the schema and all that it may stand for, through references, lists and maps."""
    yield schema
    inner = [it for key in ["anyOf", "oneOf", "allOf"] for it in schema.get(key, [])]
    inner += [schema.get("items"), schema.get("additionalProperties")]
    inner += [types[schema["$ref"].split("/")[-1]]] if "$ref" in schema else []
    for it in inner:
        if isinstance(it, dict):
            yield from forms(it, types)


def paragraphs(schema: Schema, types: Schema) -> list[str]:
    """Returns its own description, or else that of its type."""
    described = (it["description"] for it in forms(schema, types) if "description" in it)
    return re.sub(r"(?<!\n)\n(?![\n-]) *", " ", next(described, "")).split("\n\n")


def words(schema: Schema, types: Schema) -> str:
    """Returns the words that a key takes, each with its meaning."""
    found: dict[str, str] = {}
    for form in forms(schema, types):
        if True not in form.get("enum", []):
            found |= dict.fromkeys(form.get("enum", []), "")
        if "const" in form:
            found[form["const"]] = paragraphs(form, types)[0]
    if any(found.values()):
        return " ".join(f"<br>`{word}`: {text}".rstrip(": ") for word, text in found.items())
    return "One of " + ", ".join(f"`{word}`" for word in found) + "." if found else ""


def keys_of(schema: Schema, types: Schema) -> Schema:
    return next((it["properties"] for it in forms(schema, types) if "properties" in it), {})


def sections(path: str, schema: Schema, types: Schema, seen: dict[str, str]) -> Iterator[str]:
    """Yields a table of one map's keys, and then a section for each map in it that is new."""
    rows, below = [], []
    for key, value in keys_of(schema, types).items():
        name, inner = f"{path}.{key}".lstrip("."), keys_of(value, types)
        first, *more = paragraphs(value, types)
        text = [first, *more, words(value, types)]
        cell = f"`{key}`"
        if inner and any("description" in it for it in inner.values()):
            home = seen.setdefault(json.dumps(inner), name)
            if home == name or more:
                below.append((name, value, home))
                home = name
            cell, text = f"[{cell}](#{home.replace('.', '')})", [first]
        elif inner:
            text.append("Its keys: " + ", ".join(f"`{it}`" for it in inner) + ".")
        default = value.get("default")
        shown = (
            "" if default in [None, [], ""] else "`" + json.dumps(default).replace('"', "") + "`"
        )
        rows.append(f"| {cell} | {shown} | " + " ".join(text).strip().replace("|", "\\|") + " |")
    yield "\n".join(["| key | default | meaning |", "|---|---|---|", *rows])
    for name, value, home in below:
        yield "#" * min(2 + name.count("."), 4) + f" {name}"
        yield from filter(None, paragraphs(value, types))
        if home == name:
            yield from sections(name, value, types, seen)
        else:
            yield f"Its keys are those of [`{home}`](#{home.replace('.', '')})."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashfarm")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()

    def output(line: str) -> str:
        command = ["crashfarm", *line.split()]
        return subprocess.check_output(command, executable=arguments.crashfarm, text=True)

    def help_of(command: str) -> str:
        return "```text\n" + re.sub(r" *\n( *\n)?(?=  )", "\n", output(f"{command} --help")) + "```"

    def write(name: str, title: str, source: str, parts: list[str]) -> None:
        text = "\n\n".join([f"# {title}", NOTICE.format(source), *parts])
        (arguments.folder / name).write_text(text + "\n")

    commands = [it for it in re.findall(r"^  ([a-z]+)  ", output("--help"), re.M) if it != "help"]
    helps = [f"## {command}\n\n{help_of(command)}" for command in commands]
    write("commands.md", "Commands", "--help", [help_of(""), *helps])
    for name, title, source in [
        ("keys.md", "The keys of a scenario", "schema"),
        ("summary.md", "summary.json", "schema --summary"),
    ]:
        schema = json.loads(output(source))
        types = schema["definitions"]
        write(name, title, source, [*paragraphs(schema, types), *sections("", schema, types, {})])


if __name__ == "__main__":
    main()
