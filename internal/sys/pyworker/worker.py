"""Calls one function of a file for each line of JSON on stdin, and answers with a line on stdout.

Arguments: PATH NAME SECONDS SOURCE; a SOURCE that is not empty stands for the file.
What the function reads or prints never meets those two streams.
"""

import asyncio
import faulthandler
import importlib.machinery
import importlib.util
import inspect
import json
import math
import numbers
import os
import select
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any


def load(path: str, name: str, source: str) -> Callable[..., Any]:
    sys.argv, sys.path[:1] = [path], [os.path.abspath(os.path.dirname(path)), os.getcwd()]
    loader = importlib.machinery.SourceFileLoader("custom_module", path)
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    sys.modules[loader.name] = module = importlib.util.module_from_spec(spec)
    if source:
        del module.__file__  # an empty one breaks inspect, which PyTorch calls on import
        exec(source, vars(module))
    else:  # Python's bytecode cache would miss an edit that keeps the file's size and its time in seconds
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if function is None or not callable(function):
        found = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == loader.name]
        raise LookupError(f"there is no function {name} among {found}")
    return function


def plain(value: Any) -> Any:
    """Returns a value as JSON can hold it. NumPy's and PyTorch's scalars become Python's."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return value if value is None or isinstance(value, str) else [repr(value)[:200]]


def refused(error: BaseException | None) -> bool:
    """Tells whether a refused connection led to an error. HTTP libraries wrap it in errors of their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, ConnectionRefusedError):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def describe(error: BaseException) -> dict[str, Any]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    place = f"{frames[-1].filename} line {frames[-1].lineno}: " if frames else ""
    text = "".join(traceback.format_exception_only(type(error), error)).strip()
    return {"error": place + text, "refused": refused(error)}


def exit_with_reader(pipe: int) -> None:
    """Ends the process in the middle of a call, once treepo is gone."""
    poll = select.poll()
    poll.register(pipe, select.POLLERR)
    poll.poll()
    os._exit(1)


def main() -> None:
    path, name, seconds, source = sys.argv[1:]
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        threading.Thread(target=exit_with_reader, args=[replies.fileno()], daemon=True).start()
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        function = load(path, name, source)
    except BaseException as error:
        print(json.dumps(describe(error)), file=replies)
        return
    print("{}", file=replies)
    for line in requests:
        # If treepo is killed, nobody else ends a call that keeps the interpreter to itself.
        faulthandler.dump_traceback_later(float(seconds) + 10, exit=True)
        try:
            value = function(**json.loads(line))
            reply = {"value": plain(loop.run_until_complete(value) if inspect.isawaitable(value) else value)}
        except BaseException as error:
            reply = describe(error)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies)


main()
