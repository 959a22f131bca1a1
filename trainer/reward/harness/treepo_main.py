"""Runs one test of a program, inside the sandbox.

Stdin is the program and then the test, each as ten digits and that many bytes of JSON, and then the program's own
input. The first line of stdout is written before any of the program has run, so it can be trusted.
"""

import builtins
import json
import os
import resource
import sys
import types
from typing import Any

import treepo_limits as limits
import treepo_program as programs


def read_json() -> Any:
    def read(count: int) -> bytes:
        data = b""
        while len(data) < count and (more := os.read(0, count - len(data))):
            data += more
        return data

    return json.loads(read(int(read(10))))


def run_script(code: types.CodeType) -> None:
    """Gives the program its input as a file, as a judge's shell does. In bubblewrap, /dev/stdin leads to that file."""
    with open(".stdin", "wb") as file:
        while data := os.read(0, 1 << 20):
            file.write(data)
    os.dup2(os.open(".stdin", os.O_RDONLY), 0)
    plain_open = open

    def open_any(file: Any, *more: Any, **options: Any) -> Any:
        return plain_open(os.dup(1) if file == "/dev/stdout" else file, *more, **options)

    builtins.open = open_any
    programs.load(code, "__main__")


def run_call(code: types.CodeType, name: str, arguments: list[Any]) -> None:
    result = os.dup(1)
    os.dup2(2, 1)
    names = programs.load(code, "solution")
    function = names.get(name) or getattr(names["Solution"](), name)
    value = function(*arguments)
    with open(result, "w") as out:
        json.dump(value, out)


def run_assertion(code: types.CodeType, isolated: bool) -> None:
    import treepo_judge as judge

    # The program's process starts before the test is read, so its memory never holds that.
    channel = programs.start(code) if isolated else None
    job = read_json()
    test = judge.Test(job["assertion"], job["function"])
    os.write(1, b"valid\n")
    limits.lift_recursion()
    result = os.dup(1)
    os.dup2(2, 1)
    test.run(judge.Names(test, channel) if channel else vars(builtins) | programs.load(code, "solution"))
    os.write(result, json.dumps(job["token"]).encode())


def main() -> None:
    del sys.path[0]  # the working folder, in which the program may write
    limits.lift_digits()
    job = read_json()
    try:
        code = compile(job["program"], "program", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        os.write(1, b"invalid\n")
        return
    if job["asserts"]:
        run_assertion(code, job["isolated"])
        return
    most, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    if most > 1:  # the limit has room for the test's own process
        resource.setrlimit(resource.RLIMIT_NPROC, (most - 1, most - 1))
    test = read_json()
    os.write(1, b"valid\n")
    if test["function"]:
        run_call(code, test["function"], test["arguments"])
    else:
        run_script(code)


main()
