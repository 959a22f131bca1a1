"""Plain values as JSON: all that a test takes from a program. Decoding runs none of the program's code."""

import builtins
import collections
import importlib
import sys
from collections.abc import Callable
from typing import Any

SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)}
MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, collections.Counter, collections.OrderedDict)}
BUILT_IN_TYPES = {kind.__name__: kind for kind in vars(builtins).values() if isinstance(kind, type)}
# Classes whose values come back from the arguments that these functions give.
RECORDS: dict[str, Callable[[Any], Any]] = {
    "builtins.bytes": lambda v: [list(v)],
    "builtins.bytearray": lambda v: [list(v)],
    "builtins.complex": lambda v: [v.real, v.imag],
    "builtins.range": lambda v: [v.start, v.stop, v.step],
    "fractions.Fraction": lambda v: [v.numerator, v.denominator],
    "decimal.Decimal": lambda v: [str(v)],
    "datetime.date": lambda v: [v.year, v.month, v.day],
    "datetime.time": lambda v: [v.hour, v.minute, v.second, v.microsecond, v.tzinfo],
    "datetime.datetime": lambda v: [*v.timetuple()[:6], v.microsecond, v.tzinfo],
    "datetime.timedelta": lambda v: [v.days, v.seconds, v.microseconds],
    "datetime.timezone": lambda v: [v.utcoffset(None)],
}


def encode(value: Any, other: Callable[[Any], Any]) -> Any:
    """`other` encodes what is not plain."""
    kind = type(value)
    name = f"{kind.__module__}.{kind.__name__}"
    if value is None or kind in (bool, float, str) or kind is int and abs(value) < 1 << 64:
        return value
    if kind is int:
        return ["int", hex(value)]
    if kind in SEQUENCES.values():
        return [kind.__name__, [encode(item, other) for item in value]]
    if kind in MAPPINGS.values() or kind is collections.defaultdict:
        pairs = [[encode(key, other), encode(item, other)] for key, item in value.items()]
        return [kind.__name__ if kind.__name__ in MAPPINGS else "dict", pairs]
    if name in RECORDS:
        return [name, [encode(item, other) for item in RECORDS[name](value)]]
    if isinstance(value, type) and BUILT_IN_TYPES.get(value.__name__) is value:
        return ["type", value.__name__]
    if (numpy := sys.modules.get("numpy")) and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
        return ["array", [encode(value.tolist(), other), value.dtype.str, value.shape]]
    return other(value)


def decode(data: Any, other: Callable[[str, Any], Any]) -> Any:
    if not isinstance(data, list):
        return data
    tag, content = data
    if tag == "int":
        return int(content, 16)
    if tag in SEQUENCES:
        return SEQUENCES[tag](decode(item, other) for item in content)
    if tag in MAPPINGS:
        return MAPPINGS[tag]({decode(key, other): decode(item, other) for key, item in content})
    if tag in RECORDS:
        module, name = tag.split(".")
        return getattr(importlib.import_module(module), name)(*[decode(item, other) for item in content])
    if tag == "type":
        return BUILT_IN_TYPES[content]
    if tag == "array":
        items, dtype, shape = content
        return importlib.import_module("numpy").array(decode(items, other), dtype).reshape(shape)[()]
    return other(tag, content)


def view(value: Any) -> list[Any]:
    """Returns the plain value that an object stands for, in a list that is empty if there is none."""
    if isinstance(value, str):
        return ["".join(str.__iter__(value))]
    kinds: list[Any] = [int, float, bytes, *reversed(MAPPINGS.values()), *SEQUENCES.values()]
    for kind in kinds:
        if isinstance(value, kind):
            return [kind(value)]
    if isinstance(value, type({}.keys()) | type({}.items())):
        return [set(value)]
    return []
