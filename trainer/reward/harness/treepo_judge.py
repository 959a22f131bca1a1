"""A test of assertions, and what the names in it mean."""

import ast
import builtins
import importlib
import math
import sys
import types
from collections.abc import Iterator
from typing import Any

from treepo_program import PRELUDE
from treepo_remote import TEST_MODULE, Link, Remote, fail

# A program that defines one of these, or a built-in name, does not change how it is judged.
JUDGING = ["Counter", "OrderedDict", "defaultdict", "deque", "isclose"]
JUDGING += ["bisect", "collections", "functools", "heapq", "itertools", "math", "re", "string", "sys"]
PR_SET_DUMPABLE = 4


class Test:
    """Refuses a source whose assertions would never run."""

    def __init__(self, source: str, entry_point: str) -> None:
        self.tree, self.entry_point = ast.parse(source, "test"), entry_point
        self.used = {n.id for n in ast.walk(self.tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        self.uncalled: list[str] = []
        runs = False
        for node in self.tree.body:
            if "assert" not in ast.unparse(node).lower():
                continue
            if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name in self.used:
                runs = True
            elif isinstance(node, ast.ClassDef) or not node.args.args or node.name == "check" and entry_point:
                self.uncalled.append(node.name)
            elif node.name.startswith(("test", "check")):
                raise ValueError(f"nothing calls {node.name}; call it in the test, or give the row's entry_point")
        if not runs and not self.uncalled:
            raise ValueError("none of the test's assertions would run; call the function that holds them")

    def run(self, names: dict[str, Any]) -> None:
        module = sys.modules[TEST_MODULE] = types.ModuleType(TEST_MODULE)
        own = vars(module)
        own["__builtins__"] = names
        try:
            exec(compile(self.tree, "test", "exec"), own)
        except SystemExit as end:  # as from unittest.main
            if end.code or "main(" not in ast.unparse(self.tree):
                fail("the test exited")
        for name in self.uncalled:
            if isinstance(own[name], type):
                run_class(own[name])
            elif name == "check" and own[name].__code__.co_argcount:
                own[name](eval(self.entry_point, own))
            else:
                own[name]()

    def calls(self, node: ast.AST) -> Iterator[str]:
        """Yields the names that are called, each after those in its arguments."""
        for child in ast.iter_child_nodes(node):
            yield from self.calls(child)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func.id

    def bound(self) -> set[str]:
        """Returns the names that the test itself gives a meaning."""
        names = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                names.add(node.id)
            elif isinstance(node, ast.alias):
                names.add((node.asname or node.name).split(".")[0])
            else:
                names.add(getattr(node, "name", None) or getattr(node, "arg", None) or "")
        return names


def run_class(kind: type) -> None:
    """Runs the tests of a class, as unittest or pytest would."""
    unittest = sys.modules.get("unittest")
    if unittest and issubclass(kind, unittest.TestCase):
        result = unittest.defaultTestLoader.loadTestsFromTestCase(kind).run(unittest.TestResult())
        for _, trace in result.failures + result.errors:
            fail(trace.strip())
        return
    for name in vars(kind):
        if name.startswith("test"):
            getattr(kind(), name)()


class Names(dict[str, Any]):
    """The names that a test does not define: this process's own, or else the program's."""

    def __init__(self, test: Test, pipes: tuple[int, int]) -> None:
        if sys.platform == "linux":  # no other process may read or change this one's memory
            importlib.import_module("ctypes").CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
        self.prelude: dict[str, Any] = {"isclose": math.isclose}
        exec(PRELUDE, self.prelude)
        super().__init__(vars(builtins) | {name: self.prelude[name] for name in JUDGING})
        self.link = Link(*pipes)
        self.defined = set(self.link.ask("load"))
        self.pop(self.subject(test), None)
        solution = sys.modules["solution"] = types.ModuleType("solution")
        public = [name for name in self.defined if name not in self and not name.startswith("_")]
        vars(solution).update(__getattr__=self.of_program, __all__=public)

    def subject(self, test: Test) -> str:
        """Returns the name that is the program's though it is built in, as in a task to write sum; or ""."""
        if test.entry_point:
            return test.entry_point
        if test.used - test.bound() - self.keys():
            return ""
        return next((name for name in test.calls(test.tree) if name in self.defined), "")

    def of_program(self, name: str) -> Any:
        if name not in self.defined:
            raise AttributeError(f"the program does not define {name}")
        return self.link.ask("name", name)

    def __missing__(self, name: str) -> Any:
        if name not in self.defined:
            return self.prelude[name]
        value = self.of_program(name)
        if type(value) is Remote and name in ("np", "numpy"):
            return importlib.import_module("numpy")
        return value
