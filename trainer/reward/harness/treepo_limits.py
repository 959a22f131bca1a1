"""Lifts the limits of the interpreter that contest judges lift. Time and memory still bound a program."""

import _thread
import contextlib
import resource
import sys

RECURSION = 1_100_000  # a call for each of a million items, and some to spare
STACK_BYTES = 256 << 20  # for recursion that passes through C, as under functools.cache


def lift_digits() -> None:
    """Python refuses to read or print a whole number of over 4,300 digits."""
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)


def lift_recursion() -> None:
    """Call it after compiling: the usual limit is what keeps a deeply nested source from crashing the compiler."""
    sys.setrecursionlimit(RECURSION)
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if soft != resource.RLIM_INFINITY and soft < STACK_BYTES:
        with contextlib.suppress(ValueError, OSError):  # macOS does not let the main thread's stack grow
            most = STACK_BYTES if hard == resource.RLIM_INFINITY else min(STACK_BYTES, hard)
            resource.setrlimit(resource.RLIMIT_STACK, (most, hard))

    # A judge counts only the stack that a thread uses. Here all that it asks for counts against the memory limit.
    set_stack_size = _thread.stack_size

    def stack_size(size: int = 0) -> int:
        return set_stack_size(min(size, STACK_BYTES))

    for name in {"_thread", "threading"} & sys.modules.keys():
        vars(sys.modules[name])["stack_size"] = stack_size
