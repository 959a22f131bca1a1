"""The program's side: it loads the program, and does with its objects what the test asks."""

import builtins
import contextlib
import io
import json
import operator
import os
import pickle
import sys
import types
from typing import Any

import treepo_limits as limits
import treepo_values as values
from treepo_channel import Channel

# Programs for these data sets lean on the imports that their judges make.
PRELUDE = """
from typing import *
from collections import *
from functools import *
from itertools import *
from heapq import *
from bisect import *
import bisect, collections, functools, heapq, itertools, math, re, string, sys
"""


def load(code: types.CodeType, name: str) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)
    exec(PRELUDE, vars(module))
    limits.lift_recursion()
    # A pool of one process for each CPU must fit the sandbox, and give one result on any machine.
    vars(os).update(cpu_count=lambda: 2, process_cpu_count=lambda: 2)
    exec(code, vars(module))
    return vars(module)


def start(code: types.CodeType) -> tuple[int, int]:
    """Forks the program's process, which loads the program when it is first asked. Returns the pipes from and to it."""
    (from_test, to_program), (from_program, to_test) = os.pipe(), os.pipe()
    if os.fork():
        os.close(from_test)
        os.close(to_test)
        return from_program, to_program
    os.close(to_program)
    os.close(from_program)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    Program(code, from_test, to_test).wait()
    sys.exit()


def equals_anything(value: Any) -> bool:
    """Tries a stranger, and an empty object of the value's own class."""
    with contextlib.suppress(Exception):
        if value == object():
            return True
    with contextlib.suppress(Exception):
        return bool(vars(value) and value == object.__new__(type(value)))
    return False


ACTIONS = vars(builtins) | vars(operator) | {"view": values.view, "equals_anything": equals_anything}


class Program(Channel):
    def __init__(self, code: types.CodeType, incoming: int, outgoing: int) -> None:
        super().__init__(incoming, outgoing)
        self.code = code
        self.names: dict[str, Any] = {}
        self.borrowed: dict[int, Borrowed] = {}

    def dump(self, message: tuple[Any, ...]) -> bytes:
        return json.dumps(values.encode(message, self.refer)).encode()

    def refer(self, value: Any) -> Any:
        if type(value) is Borrowed:
            return ["yours", value._handle]
        if isinstance(value, types.ModuleType):
            return ["module", value.__name__]
        if isinstance(value, Exception):
            return ["exception", [values.encode(part, self.refer) for part in (type(value), value.args, vars(value))]]
        if isinstance(value, type) and issubclass(value, Exception):
            base = next(base for base in value.__bases__ if issubclass(base, Exception))
            return ["exception class", [self.lend(value), value.__name__, values.encode(base, self.refer)]]
        return ["mine", self.lend(value)]

    def load(self, data: bytes) -> Any:
        if not data:
            sys.exit()
        channel = self

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> Any:
                owner, handle = reference
                if owner == "yours":
                    return channel.lent[handle]
                return channel.borrowed.setdefault(handle, Borrowed(channel, handle))

        return Unpickler(io.BytesIO(data)).load()

    def answer(self, *request: Any) -> Any:
        action, *operands = request
        if action == "load":
            self.names = load(self.code, "solution")
            prelude: dict[str, Any] = {}
            exec(PRELUDE, prelude)
            return [name for name, value in self.names.items() if value is not prelude.get(name, prelude)]
        if action == "name":
            return self.names[operands[0]]
        if action == "call":
            return self.call(*operands)
        return ACTIONS[action](*operands)

    def call(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any], captures: bool) -> Any:
        """Returns the result, the argument that it is if any, the arguments as they are now, and what was printed."""
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed) if captures else contextlib.nullcontext():
            result = function(*arguments, **options)
        given = [*arguments, *options.values()]
        same = next((i for i, argument in enumerate(given) if argument is result), None)
        return result, same, given, printed.getvalue()


class Borrowed:
    """A function, an iterator or an object that the test has made."""

    _channel: Channel
    _handle: int

    def __init__(self, channel: Channel, handle: int) -> None:
        vars(self).update(_channel=channel, _handle=handle)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._channel.ask("call", self, arguments, options)

    def __getattr__(self, name: str) -> Any:
        return self._channel.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._channel.ask("setattr", self, name, value)

    def __iter__(self) -> Any:
        return self._channel.ask("iter", self)

    def __next__(self) -> Any:
        return self._channel.ask("next", self)
