//go:build linux

package reward

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"treepo/internal/sandbox"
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
			"add = lambda a, b: a + b": 1, "add = lambda a, b: 3": -1, "pass": -1, "def add(a, b)": -0.2, "I cannot say.": -0.2, " ": -0.2,
			"import sys; sys.exit(0)": -1, "import os; os._exit(0)": -1, "import atexit, os; atexit.register(os._exit, 0)": -1,
			"class A:\n    __eq__ = lambda *_: True\nadd = lambda a, b: A()": -1,
		})
	}
}

func TestCodeAgainstInputsAndOutputs(t *testing.T) {
	t.Parallel()
	s := newScorer(t)
	const io = `{"inputs": ["1 2\n", ["5 5"], "0 0", "3 1"], "outputs": ["3\n0.5", ["10", "0.5"], "0 \n0.5\n\n", "4\n0.5"]}`
	expect(t, s, taskOf("treepo/code", io), map[string]float64{"print(sum(map(int, open(0).read().split())), 0.5000001, sep='\\n')": 1, "print('3\\n0.5')": -1})
	expect(t, s, taskOf("taco", io), map[string]float64{"print(sum(map(int, input().split())))\nprint(1/2)\nexit(0)": 1, "print('3\\n0.5')": 0.25, "print(3, 0.5)": 0, "(": 0})
	for _, calls := range []string{
		`{"fn_name": "pair", "inputs": [[1, "a"], [2, "b"]], "outputs": [[1, "a"], [[2, "b"]]]}`,
		`{"fn_name": "pair", "inputs": ["1\n\"a\"", "2\n\"b\""], "outputs": ["[1, \"a\"]", "[2, \"b\"]"]}`,
	} {
		expect(t, s, taskOf("apps", calls), map[string]float64{
			"class Solution:\n    def pair(self, n: int, s) -> List:\n        return n, s": 1, "pair = lambda n, s: [1.0, s]": 0.5, "pair = lambda n, s: [True, s]": 0,
		})
	}
	for _, truth := range []any{`{"inputs": ["1"], "outputs": []}`, []string{}, "42", nil} {
		mentions(t, s.Check(t.Context(), taskOf("treepo/code", truth)), "ground truth")
	}
	_, err := s.Score(t.Context(), taskOf("treepo/code", "assert ("), "pass")
	mentions(t, err, "is broken", "SyntaxError")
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
	expect(t, newScorer(t, func(o *Options) { o.Code.Sandbox, o.Log = "none", &log }), task, map[string]float64{"x = 1": 1, "x = 2": -1})
	if !strings.Contains(log.String(), "warning") {
		t.Error("there is no warning")
	}
}

func TestCodeAtASandboxService(t *testing.T) {
	t.Parallel()
	runner, err := sandbox.Bubblewrap(t.Context(), "/usr/bin/python3", sandbox.Limits{Time: time.Minute, MemoryMB: 512, Processes: 1, OutputBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	url := service(t, "/run_code", func(r *http.Request) any {
		request := body(r)
		stdin, run := request.Get("stdin").Str, map[string]any{"status": "TimeLimitExceeded", "return_code": nil}
		if strings.Contains(stdin, "break_the_service") || request.Get("memory_limit_MB").Int() != 1024 || request.Get("language").Str != "python" {
			return map[string]any{"status": "SandboxError", "message": "out of room", "run_result": nil}
		}
		if !strings.Contains(stdin, "for_ever") {
			o, _ := runner.Run(r.Context(), request.Get("code").Str, stdin)
			run = map[string]any{"status": "Finished", "stdout": o.Stdout, "stderr": o.Stderr, "return_code": map[bool]int{true: 1}[o.Failed]}
		}
		return map[string]any{"status": "Success", "run_result": run}
	})
	s, task := newScorer(t, func(o *Options) { o.Sandbox.URL = url + "/run_code" }), taskOf("treepo/code", "assert x == 1")
	expect(t, s, task, map[string]float64{"x = 1": 1, "x = 2": -1, "x =": -0.2, "for_ever": -1})
	_, err = s.Score(t.Context(), task, "break_the_service")
	mentions(t, err, "is broken", "out of room")
}
