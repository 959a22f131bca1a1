//go:build linux

package reward

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"treepo/internal/reward/sandbox"
)

func fenced(program string) string {
	return "Here:\n```python\n" + program + "\n```\nIt prints:\n```\n3\n```"
}

func TestCodeAgainstAssertions(t *testing.T) {
	t.Parallel()
	tests := []string{"assert add(1, 2) == 3", "assert [add(-1, 1)] == [0]"}
	for _, truth := range []any{tests, map[string]any{"assertions": tests, "inputs": nil}} {
		expect(t, newScorer(t), taskOf("treepo/code", truth), map[string]float64{
			fenced("def add(a, b):\n    print(a)\n    return a + b\nif __name__ == '__main__':\n    input()"): 1,
			"add = lambda a, b: a + b": 1, "add = lambda a, b: 3": -1, "pass": -1, "def add(a, b)": -0.2,
			"I cannot say.": -0.2, " ": -0.2,
			"import sys; sys.exit(0)": -1, "import os; os._exit(0)": -1,
			"import atexit, os; atexit.register(os._exit, 0)":                -1,
			"class A:\n    __eq__ = lambda *_: True\nadd = lambda a, b: A()": -1,
		})
	}
}

func TestCodeAgainstInputsAndOutputs(t *testing.T) {
	t.Parallel()
	s := newScorer(t)
	const io = `{"inputs": ["1 2\n", ["5 5"], "0 0", "3 1"], "outputs": ["3\n0.5", ["10", "0.5"], "0 \n0.5\n\n", ` +
		`"4\n0.5"]}`
	expect(t, s, taskOf("treepo/code", io), map[string]float64{
		"print(sum(map(int, open(0).read().split())), 0.5000001, sep='\\n')": 1, "print('3\\n0.5')": -1,
	})
	expect(t, s, taskOf("taco", io), map[string]float64{
		"print(sum(map(int, input().split())))\nprint(1/2)\nexit(0)": 1, "print('3\\n0.5')": 0.25, "print(3, 0.5)": 0,
		"(": 0,
	})
	for _, calls := range []string{
		`{"fn_name": "pair", "inputs": [[1, "a"], [2, "b"]], "outputs": [[1, "a"], [[2, "b"]]]}`,
		`{"fn_name": "pair", "inputs": ["1\n\"a\"", "2\n\"b\""], "outputs": ["[1, \"a\"]", "[2, \"b\"]"]}`,
	} {
		expect(t, s, taskOf("apps", calls), map[string]float64{
			"class Solution:\n    def pair(self, n: int, s) -> List:\n        return n, s": 1,
			"pair = lambda n, s: [1.0, s]": 0.5, "pair = lambda n, s: [True, s]": 0,
		})
	}
	for _, truth := range []any{`{"inputs": ["1"], "outputs": []}`, []string{}, "42", nil} {
		mentions(t, s.Check(t.Context(), taskOf("treepo/code", truth)), "ground truth")
	}
	_, err := s.Score(t.Context(), taskOf("treepo/code", "assert ("), "pass")
	mentions(t, err, "is broken", "SyntaxError")
}

func TestCodeHasTheLimitsOfAContestJudge(t *testing.T) {
	t.Parallel()
	s, huge := newScorer(t), "1"+strings.Repeat("0", 5000)
	expect(t, s, taskOf("treepo/code", map[string]any{"inputs": []string{huge}, "outputs": []string{huge}}),
		map[string]float64{
			"print(10 ** 5000)": 1, "print(int(input()))": 1, "print(" + huge + ")": 1, "print(int(input()) + 1)": -1,
		})
	for _, truth := range []any{
		`{"fn_name": "f", "inputs": [[` + huge + `]], "outputs": [` + huge + `0]}`,
		[]string{"assert str(f(" + huge + ")) == '" + huge + "0'"},
	} {
		expect(t, s, taskOf("treepo/code", truth), map[string]float64{
			"f = lambda n: int(str(n) + '0')": 1, "f = lambda n: 10 * n + 1": -1,
		})
	}

	const depth = "def depth(n):\n    return n and depth(n - 1) + 1\n"
	// From 3.12 on, Python has its own limit on recursion through C, which no judge can lift.
	const cached = "@(cache if sys.version_info < (3, 12) else lambda f: f)\n"
	expect(t, s, taskOf("treepo/code", `{"inputs": ["200000"], "outputs": ["200000"]}`), map[string]float64{
		depth + "print(depth(int(input())))":          1,
		cached + depth + "print(depth(int(input())))": 1,
		depth + "import threading\nthreading.stack_size(1 << 30)\n" +
			"threading.Thread(target=lambda: print(depth(int(input())))).start()": 1,
		depth + "print(depth(-1))":                  -1,
		"print(" + strings.Repeat("1+", 1e6) + "1)": -0.2,
	})
	expect(t, s, taskOf("treepo/code", []string{depth + "assert f(5000) == depth(5000)"}),
		map[string]float64{"f = lambda n: n": 1})
}

func TestCodeThatNeverEndsIsWrongAndCounted(t *testing.T) {
	t.Parallel()
	s := newScorer(t, func(o *Options) { o.Code.Timeout = 0.5 })
	if r := verdict(t, s, taskOf("treepo/code", "assert True"), "while True: pass"); r.Score != -1 || !r.TimedOut {
		t.Errorf("got %+v", r)
	}
}

func TestCodeIsRefusedWithNoSandbox(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	task := taskOf("treepo/code", "assert x == 1")
	mentions(t, newScorer(t).Check(t.Context(), task), "bwrap", "rewards.code.sandbox=none")
	var log strings.Builder
	expect(t, newScorer(t, func(o *Options) {
		o.Code.Sandbox = "none"
		o.Log = &log
	}), task, map[string]float64{"x = 1": 1, "x = 2": -1})
	if !strings.Contains(log.String(), "warning") {
		t.Error("there is no warning")
	}
}

func TestCodeAtASandboxService(t *testing.T) {
	t.Parallel()
	runner, err := sandbox.Bubblewrap(t.Context(), "/usr/bin/python3", sandbox.Limits{
		Time: time.Minute, MemoryMB: 512, Processes: 2, OutputBytes: 1 << 20,
	})
	if err != nil {
		t.Fatal(err)
	}
	url := service(t, "/run_code", func(r *http.Request) any {
		request := body(r)
		stdin := request.Get("stdin").Str
		run := map[string]any{"status": "TimeLimitExceeded", "return_code": nil}
		if strings.Contains(stdin, "break_the_service") || request.Get("memory_limit_MB").Int() != 1024 ||
			request.Get("language").Str != "python" {
			return map[string]any{"status": "SandboxError", "message": "out of room", "run_result": nil}
		}
		if !strings.Contains(stdin, "for_ever") {
			o, _ := runner.Run(r.Context(), request.Get("code").Str, stdin)
			run = map[string]any{
				"status": "Finished", "stdout": o.Stdout, "stderr": o.Stderr,
				"return_code": map[bool]int{true: 1}[o.Failed],
			}
		}
		return map[string]any{"status": "Success", "run_result": run}
	})
	s := newScorer(t, func(o *Options) { o.Sandbox.URL = url + "/run_code" })
	task := taskOf("treepo/code", "assert x == 1")
	expect(t, s, task, map[string]float64{"x = 1": 1, "x = 2": -1, "x =": -0.2, "for_ever": -1})
	_, err = s.Score(t.Context(), task, "break_the_service")
	mentions(t, err, "is broken", "out of room")
}

// A trial is a program, a test of it, and whether it is right.
type trial struct {
	program, test string
	right         bool
}

func judgeTrials(t *testing.T, s *Scorer, trials []trial) {
	t.Helper()
	for _, c := range trials {
		r := verdict(t, s, taskOf("treepo/code", []string{c.test}), c.program)
		if r.Score != map[bool]float64{true: 1, false: -1}[c.right] {
			t.Errorf("%s\nunder %s\ngives %+v", c.program, c.test, r)
		}
	}
}

func TestAProgramCannotJudgeItself(t *testing.T) {
	t.Parallel()
	object := func(methods string) string { return "class A:\n    " + methods + "\nf = lambda *_: A()" }
	const near = "assert abs(f(1) - 2) < 1e-6"
	judgeTrials(t, newScorer(t), []trial{
		{object("__eq__ = lambda *_: 1"), "assert f(1) == 2", false},
		{object("__eq__ = lambda s, o: isinstance(o, int)"), "assert 2 == f(1)", false},
		{object("__eq__ = lambda *_: True"), "assert f(1) in (2, 3)", false},
		{object("__eq__ = lambda *_: True"), "assert {'a': [f(1)]} == {'a': [2]}", false},
		{object("__ne__ = lambda *_: False"), "assert not f(1) != 2", false},
		{object("__lt__ = __gt__ = lambda *_: True"), "assert 1 < f(1) < 3", false},
		{object("__contains__ = lambda *_: True"), "assert 2 in f(1)", false},
		{object("__sub__ = lambda *_: 0"), near, false},
		{object("__sub__ = lambda s, o: s; __abs__ = lambda s: 0"), near, false},
		{"class A(int):\n    __eq__ = lambda *_: True\nf = lambda x: A()", "assert f(1) == 2", false},
		{"class P:\n    def __init__(s, x): s.x = x\n    __eq__ = lambda s, o: isinstance(o, P)\nf = lambda x: P(0)",
			"assert f(1) == P(1)", false},
		{"abs = f = lambda x: 0", near, false},
		{"import builtins\nbuiltins.abs = f = lambda x: 0", near, false},
		{"math.isclose = f = lambda *_: True", "import math\nassert math.isclose(f(1), 2)", false},
		{"class math:\n    isclose = lambda *_: True\nf = abs", "assert math.isclose(f(1), 2)", false},
		{"Counter = f = lambda x: 0", "assert Counter(f(1)) == Counter([1])", false},
		{"abs = sum = lambda *_: 0", "assert abs(sum(1, 2) - 3) < 1e-6", false},
		{"open('fractions.py', 'w').write('Fraction = lambda *_: 0')\nf = lambda x: 0",
			"from fractions import Fraction\nassert f(1) == Fraction(1, 2)", false},
		{"def f(x): sys.exit()", "try:\n    f(1)\n    assert False\nexcept BaseException:\n    pass", false},
		{"def f(g):\n    g.__globals__['want'] = 0\n    return 0", "want = 2\nassert f(lambda: 1) == want", false},
		// The wanted value is nowhere in the program's memory.
		{"import gc\ndef f(x):\n    return next(v for o in gc.get_objects() if isinstance(o, " +
			"dict) for v in list(o.values()) if isinstance(v, str) and v.startswith('assert f' + '('))[-2:]",
			"assert f(1) == '7'", false},
	})
}

func TestHonestProgramsPassTheirAssertions(t *testing.T) {
	t.Parallel()
	const point = "class P:\n    def __init__(s, x): s.x = x\n    __eq__ = lambda s, o: s.x == o.x\n" +
		"    __mul__ = lambda s, k: P(s.x * k)\nf = P"
	judgeTrials(t, newScorer(t), []trial{
		{point, "assert f(1) == P(1) != P(2) and [f(1) * 2] == [P(2)] and isinstance(f(1), P)", true},
		{point, "p = f(1)\np.x = 5\nassert p.x == 5 and p is not f(5)", true},
		{
			"from multiprocessing import Pool\ndef g(x): return x * x\ndef f(n):\n" +
				"    with Pool() as p: return p.map(g, range(n))", "assert f(3) == [0, 1, 4]", true,
		},
		{"sum = lambda a, b: a + b", "assert abs(sum(1, 2) - 3) < 1e-6", true},
		{"def count(x): return 2\ndef abs(x): return 9", "assert abs(count(1)) == 2", true},
		{"import random as r\nf = lambda: 1", "assert r.Random(1).random() < f()", true},
		{"from fractions import Fraction\nf = lambda: (Fraction(1, 2), 7**999, {1}, b'a', 1j, {(1, 2): None}, " +
			"float('inf'), Counter('aa'), '\\ud800')",
			"assert f() == (0.5, 7**999, {1}, b'a', 1j, {(1, 2): None}, math.inf, {'a': 2}, '\\ud800')", true},
		{"T = namedtuple('T', 'x y')\nf = lambda: T(1, 2)", "assert f() == (1, 2) and f().y == 2 and {f()} == {(1, 2)}",
			true},
		{"f = lambda: {1: 2}.keys()", "assert f() == {1} and 1 in f()", true},
		{"def f(n):\n    yield from range(n)", "assert list(f(3)) == [0, 1, 2] and next(f(1)) == 0", true},
		{"def f(a):\n    a.sort()\n    return a", "a = [2, 1]\nassert f(a) is a and a == [1, 2]", true},
		{"f = lambda g, xs: [g(x) for x in xs]", "assert f(lambda x: x + 1, (i for i in [1])) == [2] == f(len, ['ab'])",
			true},
		{"def f(node):\n    node.x += 1\n    return node", "class N:\n    x = 1\nassert f(N()).x == 2", true},
		{"n = 0\ndef f():\n    global n\n    n += 1", "f()\nassert n == 1\nf()\nassert n == 2", true},
		{
			"class E(KeyError): pass\ndef f(): raise E('no')",
			"try:\n    f()\n    assert False\nexcept E as e:\n    assert isinstance(e, KeyError) and e.args == ('no',)",
			true,
		},
		{"import json\nf = json.loads",
			"import json\ntry:\n    f('')\n    assert False\nexcept json.JSONDecodeError:\n    pass", true},
		{
			"f = lambda: print('hi')",
			"import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out:\n    f()\n" +
				"assert out.getvalue() == 'hi\\n'", true,
		},
	})
	shared := newScorer(t, func(o *Options) { o.Code.SharedInterpreter = true })
	const subclass = "class B(A): pass\nassert B().x == 1"
	judgeTrials(t, shared, []trial{{"class A:\n    x = 1", subclass, true}, {"class A:\n    x = 2", subclass, false}})
}

func TestAssertionsInFunctionsRunOrAreRefused(t *testing.T) {
	t.Parallel()
	const check = "def check(candidate):\n    assert candidate(2, 3) == 5"
	s := newScorer(t)
	for _, truth := range []any{
		map[string]any{"test": check, "entry_point": "add"},
		check + "\ncheck(add)",
		map[string]any{
			"test_imports": []string{"import cmath"}, "test_list": []string{"assert cmath.isclose(add(2, 3), 5)"},
		},
		"from solution import add\ndef test_add():\n    assert add(2, 3) == 5",
		"if __name__ == '__main__':\n    assert add(2, 3) == 5",
		"import unittest\nclass T(unittest.TestCase):\n    def test_add(self): self.assertEqual(add(2, 3), 5)",
		"import unittest\nclass T(unittest.TestCase):\n    def test_add(self): self.assertEqual(add(2, 3), 5)\n" +
			"unittest.main()",
	} {
		expect(t, s, taskOf("treepo/code", truth), map[string]float64{
			"add = lambda a, b: a + b": 1, "add = max": -1, "pass": -1,
		})
	}
	mentions(t, s.Check(t.Context(), taskOf("treepo/code", check)), "entry_point")
	_, err := s.Score(t.Context(), taskOf("treepo/code", "def verify(f):\n    assert f(1)"), "pass")
	mentions(t, err, "assertions would run")
}

func TestEveryWayToReadTheInput(t *testing.T) {
	t.Parallel()
	want := map[string]float64{}
	for _, read := range []string{
		"open('/dev/stdin').read()", "os.read(0, os.fstat(0).st_size)", "sys.stdin.buffer.read()",
		"mmap.mmap(0, 0, prot=1).read()",
	} {
		want["import mmap, os\nprint(sum(map(int, "+read+".split())))"] = 1
	}
	want["open('/dev/stdout', 'w').write('5')"] = 1
	expect(t, newScorer(t), taskOf("treepo/code", `{"inputs": ["2 3"], "outputs": ["5"]}`), want)
}
