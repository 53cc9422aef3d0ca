"""Reading YAML as settings: scalars stay text, and a document that could do harm is refused."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from latentab.base.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2_000_000, 20, 100_000


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to type, so a column may be named ``no`` or ``010``."""

    yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if tag.endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


@dataclass
class _Open:
    """A list or a mapping that has begun and not yet ended."""

    start: Any
    n_before: int
    depth: int = 0
    n_children: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)


def load_yaml(content: bytes | str) -> Any:
    """Raise ``InputError`` past a limit or for a repeated key, and ``YAMLError`` for bad syntax."""
    if len(content) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes.")
    _check(content := _as_typed(content) if isinstance(content, bytes) else content)
    try:
        return yaml.load(content, _TextLoader)
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError("a value does not suit its tag, such as !!int. Leave tags out.") from error


def _as_typed(file: bytes) -> bytes:
    """Undo what copying from a web page adds: a code fence, and no-break spaces around keys."""
    file = re.sub(rb"(?m)^```\w*", b"", file)
    around_key = rb"(?m)^(?:[ -]|\xc2\xa0)*(?:[\w.]+:(?: |\xc2\xa0)*)?"
    return re.sub(around_key, lambda found: found[0].replace(b"\xc2\xa0", b" "), file)


def _check(content: bytes | str) -> None:
    """Go through the parser's events, in which no alias has been expanded and no key lost."""
    n_values, stack, anchors = 0, [_Open(None, 0)], dict[str, tuple[int, int]]()
    for event in yaml.parse(content, _TextLoader):
        parent, size, depth = stack[-1], 1, 0
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            anchors[ended.start.anchor] = n_values - ended.n_before, ended.depth + 1
            stack[-1].depth = max(stack[-1].depth, ended.depth + 1)
        if not isinstance(event, yaml.NodeEvent):
            continue
        is_key = isinstance(parent.start, yaml.MappingStartEvent) and parent.n_children % 2 == 0
        if is_key and isinstance(event, yaml.ScalarEvent):
            if event.value in parent.key_lines:
                raise InputError(
                    f"the key {event.value[:60]!r} is on line {parent.key_lines[event.value]} and "
                    f"again on line {line}. Give it once."
                )
            parent.key_lines[event.value] = line
        if isinstance(event, yaml.AliasEvent):
            is_inside_itself = any(each.start.anchor == event.anchor for each in stack[1:])
            size, depth = (
                (1, MAX_DEPTH + 1) if is_inside_itself else anchors.get(str(event.anchor), (1, 0))
            )
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event, n_values))
        else:
            # An alias of a long text costs memory wherever the settings are written out.
            anchors[str(event.anchor)] = 1 + len(event.value) // 100, 0  # type: ignore[attr-defined]
        n_values, parent.depth = n_values + size, max(parent.depth, depth)
        parent.n_children += 1
        if len(stack) - 1 + depth > MAX_DEPTH:
            raise InputError(
                f"line {line} is nested more deeply than the limit of {MAX_DEPTH} levels."
            )
        if n_values > MAX_VALUES:
            raise InputError(
                f"by line {line} it has more than the limit of {MAX_VALUES:,} values, counting all "
                "that its aliases stand for."
            )
