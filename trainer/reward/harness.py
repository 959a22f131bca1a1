"""Runs one test of a program, inside the sandbox.

Stdin is ten digits, a job of that many bytes, and then the program's own input. The first line
of stdout is written before any of the program has run, so it can be trusted.
"""

import ast
import json
import os
import sys
import types
from typing import Any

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


def read(count: int) -> bytes:
    data = b""
    while len(data) < count and (more := os.read(0, count - len(data))):
        data += more
    return data


def honest(value: Any) -> Any:
    """Refuses a value that claims to equal anything."""
    if (value == object()) is True:
        raise AssertionError("the value equals everything")
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            honest(item)
    return value


def guarded(test: str) -> types.CodeType:
    tree = ast.parse(test)
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq):
            sides = [ast.Call(ast.Name("_honest", ast.Load()), [side], []) for side in (node.left, node.comparators[0])]
            node.left, node.comparators[0] = sides
    return compile(ast.fix_missing_locations(tree), "test", "exec")


def main() -> None:
    job = json.loads(read(int(read(10))))
    test = guarded(job["assertion"]) if job["assertion"] else None
    try:
        program = compile(job["program"], "program", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        os.write(1, b"invalid\n")
        return
    os.write(1, b"valid\n")
    is_script = test is None and not job["function"]
    module = types.ModuleType("__main__" if is_script else "solution")
    sys.modules[module.__name__] = module
    names = vars(module)
    exec(PRELUDE, names)
    sys.setrecursionlimit(100_000)
    if is_script:
        exec(program, names)
        return

    result = os.dup(1)
    os.dup2(2, 1)
    exec(program, names)
    if test is not None:
        exec(test, {**names, "_honest": honest})
        value = job["token"]
    else:
        function = names.get(job["function"]) or getattr(names["Solution"](), job["function"])
        value = function(*job["arguments"])
    with open(result, "w") as out:
        json.dump(value, out)


main()
