"""The test's side of the program's objects.

A plain value is copied. Any other stays in the program's process, and a Remote stands for it. The test's own values
are compared only with plain ones, by this process, so no method of the program's can decide that it is right.
"""

import collections
import importlib
import io
import json
import operator
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import treepo_values as values
from treepo_channel import Channel

TEST_MODULE = "__main__"


def fail(why: str) -> NoReturn:
    """Ends the test in a way that it cannot catch."""
    print(why, file=sys.stderr, flush=True)
    os._exit(1)


class Link(Channel):
    def __init__(self, incoming: int, outgoing: int) -> None:
        super().__init__(incoming, outgoing)
        self.known: dict[int, Any] = {}  # what stands for each of the program's handles

    def dump(self, message: tuple[Any, ...]) -> bytes:
        link, data = self, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                if type(value) is Remote or isinstance(value, type) and "_handle" in vars(value):
                    return "yours", vars(value)["_handle"]
                is_own = getattr(value, "__module__", None) == TEST_MODULE
                if is_own or isinstance(value, Iterator | types.MethodType):
                    return "mine", link.lend(value)
                return None

        Pickler(data).dump(message)
        return data.getvalue()

    def send(self, *message: Any) -> None:
        try:
            super().send(*message)
        except BrokenPipeError:
            fail("the program ended before the test")

    def load(self, data: bytes) -> Any:
        if not data:
            fail("the program ended before the test")
        message = values.decode(json.loads(data), self.resolve)
        if message[0] == "error" and not isinstance(message[1], Exception):
            fail("the program raised what is no error")
        return message

    def resolve(self, tag: str, content: Any) -> Any:
        if tag == "yours":
            return self.lent[content]
        if tag == "module":
            return importlib.import_module(content)
        if tag == "exception":
            kind, arguments, attributes = (values.decode(part, self.resolve) for part in content)
            error = kind.__new__(kind) if isinstance(kind, type) and issubclass(kind, Exception) else Exception()
            error.args = arguments
            vars(error).update(attributes)
            return error
        if tag == "exception class":
            handle, name, base = content
            return self.known.setdefault(handle, exception_class(handle, name, values.decode(base, self.resolve)))
        return self.known.setdefault(content, Remote(self, content))

    def answer(self, *request: Any) -> Any:
        """Lets the program use what the test has given it, and reach nothing beyond."""
        action, target, *operands = request
        if id(target) not in self.lent:
            raise TypeError("the test has not given that to the program")
        if action == "call":
            return target(*operands[0], **operands[1])
        if action in ("iter", "next"):
            return iter(target) if action == "iter" else next(target)
        if operands[0].startswith("__") or type(target).__module__ != TEST_MODULE:
            raise AttributeError(operands[0])
        return getattr(target, *operands) if action == "getattr" else setattr(target, *operands)


def exception_class(handle: int, name: str, base: Any) -> type:
    """Returns a class that `except` can match, for one of the program's."""
    if not isinstance(base, type) or not issubclass(base, Exception):
        base = Exception
    for module in ("json", "decimal", "statistics", "re", "queue"):  # the test has its own copy of these
        if isinstance(known := getattr(sys.modules.get(module), name, None), type) and issubclass(known, base):
            return known
    return type(name, (base,), {"_handle": handle})


def copy_into(target: Any, source: Any) -> None:
    """Shows the test what a call has done to one of its arguments."""
    if type(target) is not type(source) or target is source:
        return
    if isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif isinstance(target, list | bytearray | collections.deque):
        target.clear()
        target.extend(source)
    elif type(target).__name__ == "ndarray":
        target[...] = source


class Remote:
    """An object in the program's process."""

    _link: Link
    _handle: int
    _mixed: bool  # it came of an operator on one of the test's values, as f(1) - 2 does

    def __init__(self, link: Link, handle: int) -> None:
        vars(self).update(_link=link, _handle=handle, _mixed=False)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        captures = sys.stdout is not sys.__stdout__
        result, same, after, printed = self._link.ask("call", self, arguments, options, captures)
        sys.stdout.write(printed)
        given = [*arguments, *options.values()]
        for target, source in zip(given, after, strict=True):
            copy_into(target, source)
        return result if same is None else given[same]

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__array", "__module__")):
            raise AttributeError(name)
        return self._link.ask("getattr", self, name)

    def _view(self) -> list[Any]:
        return list(self._link.ask("view", self))

    def __eq__(self, other: object) -> bool:
        if view := self._view():
            return bool(view[0] == other)
        if type(other) is not Remote:
            return False
        ask = self._link.ask
        return bool(ask("eq", self, other)) and not ask("equals_anything", self) and not ask("equals_anything", other)

    def __hash__(self) -> int:
        view = self._view()
        return hash(view[0]) if view else int(self._link.ask("hash", self))

    def __contains__(self, item: Any) -> bool:
        if view := self._view():
            return item in view[0]
        if hasattr(self, "__iter__"):
            return any(member == item for member in self)
        try:
            holds_anything = self._link.ask("contains", self, os.urandom(8).hex())
        except Exception:
            holds_anything = False
        return bool(self._link.ask("contains", self, item)) and not holds_anything

    def __instancecheck__(self, value: Any) -> bool:
        return type(value) is Remote and bool(self._link.ask("isinstance", value, self))

    def __iter__(self) -> Any:
        return self._link.ask("iter", self)

    def __enter__(self) -> Any:
        return self._link.ask("getattr", self, "__enter__")()

    def __exit__(self, kind: Any, error: Any, _: Any) -> Any:
        hides = self._link.ask("getattr", self, "__exit__")(kind, error, None)
        return hides and not isinstance(error, AssertionError)


def forwarded(action: str) -> Callable[..., Any]:
    def method(self: Remote, *operands: Any) -> Any:
        if self._mixed and action in ("abs", "bool", "float", "int", "round", "len"):
            raise TypeError(f"the program's own object cannot judge itself by {action}")
        return self._link.ask(action, self, *operands)

    return method


def binary(action: str, reflected: bool) -> Callable[..., Any]:
    def method(self: Remote, other: Any) -> Any:
        def ordered(own: Any) -> tuple[Any, Any]:
            return (other, own) if reflected else (own, other)

        if type(other) is Remote:
            return self._link.ask(action, *ordered(self))
        if view := self._view():
            return getattr(operator, action)(*ordered(view[0]))
        result = self._link.ask(action, *ordered(self))
        if type(result) is not Remote or result._view():
            raise TypeError(f"the program's own object cannot be compared with a plain value by {action}")
        vars(result)["_mixed"] = True
        return result

    return method


for name in ("abs", "bool", "float", "int", "round", "len", "next", "repr", "str", "format", "neg", "pos", "invert"):
    setattr(Remote, f"__{name}__", forwarded(name))
for name in ("reversed", "getitem", "setitem", "delitem", "setattr", "delattr"):
    setattr(Remote, f"__{name}__", forwarded(name))
for name in ("lt", "le", "gt", "ge"):
    setattr(Remote, f"__{name}__", binary(name, False))
for name in ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor"):
    setattr(Remote, f"__{name.rstrip('_')}__", binary(name, False))
    setattr(Remote, f"__r{name.rstrip('_')}__", binary(name, True))
