package reward

import (
	"strings"
	"testing"
)

func TestTheProgramInAResponse(t *testing.T) {
	// In these, ' stands for a backtick.
	const add, wrong, helper = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return 0\n", "def plus(a, " +
		"b):\n    return a + b\n"
	const script = "def main():\n    print(input())\nmain()\n"
	py := func(code string) string { return "'''python\n" + code + "'''\n" }
	check := func(test codeTest, cases map[string]string) {
		for response, want := range cases {
			response = strings.ReplaceAll(response, "'", "`")
			if got := programIn(response, []codeTest{test}); strings.TrimSpace(got) != strings.TrimSpace(want) {
				t.Errorf("%q gives %q, want %q", response, got, want)
			}
		}
	}
	check(codeTest{assertion: "assert add(2, 3) == 5"}, map[string]string{
		add:                                add,
		py(add) + py("print(add(1, 2))\n"): add,
		py(add) + py("def test():\n    assert add(1, 2)\n"): add,
		py(add) + py(">>> add(1, 2)\n3\n"):                  add,
		py(wrong) + py(add):                                 add,
		py(add) + py(wrong) + py("add(1, 2)\n"):             wrong,
		py(helper) + py("def add(a, b):\n    return plus(a, b)\n"): helper +
			"\ndef add(a, b):\n    return plus(a, b)\n",
		add + "'''":                             add,
		"Here it is:\n" + add + "'''\nIt adds.": add,
		add + "'''\nUse:\n" + py("add(1, 2)\n"): add,
		"'''python\n" + add:                     add,
		"So:\n'''\n" + add:                      add,
		"x = 5 is wrong.\n'''\n" + add + "'''":  add,
		"1. Code:\n   '''python\n   def add(a, b):\n       return a + b\n   '''\n2. Done": add,
		"Here: '''Python3\n" + strings.TrimSpace(add) + "'''":                             add,
		"~~~ py title=\"add.py\"\n" + add + "~~~":                                         add,
		"''''python\n" + add + "# '''\n''''":                                              add + "# ```",
		"'''\n" + add + "'''\nOutput:\n'''\n5\n'''":                                       add,
		py(add) + "'''bash\npython add.py\n'''":                                           add,
		"<think>Add them.</think>\n<answer>\n" + add + "</answer>":                        add,
	})
	check(codeTest{stdin: "1"}, map[string]string{
		py(script) + py("main()\n"):                   script,
		py(script) + py("print(5)\n"):                 "print(5)",
		py(add) + py("print(add(1, int(input())))\n"): add + "\nprint(add(1, int(input())))",
	})
}

func FuzzProgramIn(f *testing.F) {
	f.Add("a = 1\n```\n~~~py\n  def f(): pass```")
	f.Fuzz(func(t *testing.T, response string) {
		if got := programIn(response, []codeTest{{function: "f"}}); len(got) > 2*len(response)+maxBlocks {
			t.Errorf("%q gives %q", response, got)
		}
	})
}
