package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/trainer/reward"
)

// column joins a field of each line of JSON.
func column(lines, path string) string { return gjson.Get(lines, "..#."+path).Raw }

func TestTheExamplesScoreAsTheySay(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the code reward's sandbox needs Linux")
	}
	t.Chdir("../../examples/rewards")
	rows, err := os.ReadFile("responses.jsonl")
	check(t, err)
	out, _ := run(t, 0, "reward", "score", "responses.jsonl", "rewards.yaml")
	same(t, "the scores", column(out, "score"), column(string(rows), "want"))
	scorer, err := reward.New(reward.DefaultOptions())
	check(t, err)
	shown := ""
	for _, source := range gjson.GetBytes(rows, "..#.data_source").Array() {
		shown += " " + scorer.Name(source.Str) + " "
	}
	for _, name := range reward.Names() {
		contains(t, shown, " "+name+" ")
	}
}

func TestAFunctionMayGiveADictForOneSourceAndANumberForAnother(t *testing.T) {
	function := file(t, "f.py", "def f(data_source, half, **_):\n    print('noise')\n"+
		"    return {'score': 1, 'acc': 1} if data_source == 'A' else half\n")
	rows := file(t, "rows.csv", "Source;Text\nB;x\nA;y\nB;\n")
	keys := []string{
		"custom_reward_function.path=" + function, "custom_reward_function.name=f",
		"+custom_reward_function.reward_kwargs.half=0.5",
	}
	out, log := run(t, 0,
		append([]string{"reward", "score", rows, "--source-column", "source", "--response-column", "text"}, keys...)...)
	same(t, "the scores", column(out, "score"), "[0.5,1,0.5]")
	contains(t, log, "noise", "3 rows")
}

func TestRewardCheck(t *testing.T) {
	rows := file(t, "rows.jsonl", `{"data_source": "MATH", "prompt": [{"role": "user", "content": "Is it 12?"}], `+
		`"reward_model": {"ground_truth": "12"}}`)
	out, log := run(t, 0, "reward", "check", rows)
	same(t, "the faults of math", out, "")
	contains(t, log, "truth      0 of 1", "many       0 of 2")
	for body, want := range map[string]string{
		"ground_truth in solution_str":       `["prompt","many","many"]`,
		"'boxed' in solution_str":            `["truncated","wrong","many","many"]`,
		"solution_str in ('', ground_truth)": `["empty"]`,
		"False":                              `["truth"]`,
		"{'score': next(calls), 'acc': solution_str == ground_truth and 0}": `["truth","repeat","repeat","repeat"]`,
	} {
		function := file(t, "f.py",
			"calls = iter(range(99))\ndef compute_score(solution_str, ground_truth, **_):\n    return "+body)
		out, _ := run(t, 1, "reward", "check", rows, "custom_reward_function.path="+function)
		same(t, body, column(out, "probe"), want)
	}
}

func TestRewardCheckKnowsWhenACutTruthIsStillRight(t *testing.T) {
	row := func(truth string) string {
		return file(t, "rows.jsonl", `{"data_source": "MATH", "prompt": "q", "ground_truth": "`+truth+`"}`)
	}
	for _, truth := range []string{"3.0", "2.50", "1234.5", "Oslo"} {
		run(t, 0, "reward", "check", row(truth))
	}
	lax := file(t, "f.py", "def compute_score(solution_str, **_):\n    return '1234' in solution_str\n")
	out, _ := run(t, 1, "reward", "check", row("1234.5"), "custom_reward_function.path="+lax)
	contains(t, column(out, "probe"), "truncated")
}

func TestATrajectorysAnswerIsNeverTheTruth(t *testing.T) {
	row := `{"format_version": 1, "token_ids": [1], "data_source": "MATH", "text": "\\boxed{2}", "answer": "2"`
	_, log := run(t, 2, "reward", "score", file(t, "rows.jsonl", row+"}"))
	contains(t, log, "no ground")
	out, _ := run(t, 0, "reward", "score", file(t, "rows.jsonl", row+`, "ground_truth": "3"}`))
	same(t, "the score", column(out, "score"), "[0]")
}

func TestRewardRefusesBadInput(t *testing.T) {
	rows := func(text string) string { return file(t, "rows.jsonl", text) }
	good := rows(`{"data_source": "MATH", "ground_truth": "1", "response": ""}`)
	for want, args := range map[string][]string{
		"reward score FILE":               {"reward"},
		"name a file":                     {"reward", "score"},
		`no column "response"`:            {"reward", "score", rows(`{"data_source": "MATH", "ground_truth": "1"}`)},
		"--data-source":                   {"reward", "score", rows(`{"response": "", "ground_truth": "1"}`)},
		"line 1: the row has no ground":   {"reward", "score", rows(`{"data_source": "MATH", "response": ""}`)},
		"did you mean rewards.math.right": {"reward", "score", good, "rewards.math.rigth=2"},
		"missing.py does not load":        {"reward", "score", good, "custom_reward_function.path=missing.py"},
		"template has no %s":              {"reward", "check", good, "--template", "x"},
	} {
		_, log := run(t, 2, args...)
		contains(t, log, want)
	}
	out, log := run(t, 1, "reward", "score", good, "rewards.retries=0",
		"custom_reward_function.path="+file(t, "f.py", "def compute_score(**_): 1/0"))
	same(t, "the scores of a broken reward", out, "")
	contains(t, log, "line 1: the custom reward is broken", "ZeroDivisionError")
}

// converted returns the rows that "treepo data" writes for one side, as lines of JSON.
func converted(t *testing.T, side string, args ...string) (lines string) {
	t.Helper()
	dir := t.TempDir()
	run(t, 0, append(append([]string{"data"}, args...), "--out", dir)...)
	records, err := dataset.ReadRecords(filepath.Join(dir, side+".parquet"))
	check(t, err)
	for _, r := range records {
		lines += string(r.JSON) + "\n"
	}
	return lines
}

func TestDataConverts(t *testing.T) {
	const truth = "reward_model.ground_truth"
	rows := converted(t, "train", "gsm8k", "--from", file(t, "a.json",
		`[{"question": "How many?", "answer": "2*600=1200\n#### 1,200"}, {"question": "And?", "answer": 7}]`))
	same(t, "GSM8K's truths", column(rows, truth), `["1200","7"]`)
	contains(t, rows, `"openai/gsm8k"`,
		`How many? Let's think step by step and output the final answer after \"####\".`, `2*600=1200`)

	rows = converted(t, "test", "math", "--from-test",
		file(t, "a.csv", "Q,Work\nq,\"So $\\boxed{\\frac{1}{2}}$, then.\"\nr,$\\boxed 2$\ns,\\boxed{}\nt,\\pi\n"),
		"--question-column", "Q", "--answer-column", "Work")
	same(t, "MATH's truths", column(rows, truth), `["\\frac{1}{2}","2","\\pi"]`)

	tasks := file(t, "a.csv", "nums,target\n[1 2 3],6\n\"[4, 5, 6]\",15\n[7 8 9],24\n[3 1 2],5.0\n")
	same(t, "the training targets",
		column(converted(t, "train", "countdown", "--from", tasks, "--test", "1"), truth+".target"), "[15,24]")
	same(t, "the test numbers",
		column(converted(t, "test", "countdown", "--from", tasks, "--test", "1"), truth+".numbers"), "[[3,1,2]]")

	for want, args := range map[string][]string{
		"line 2: the commas":       {"gsm8k", "--from", file(t, "a.csv", "question,answer\nq,\"1,5\"\n")},
		"line 2: the ground truth": {"gsm8k", "--from", file(t, "a.csv", "question,answer\nq,five\n")},
		`no column "question"`:     {"math", "--from", tasks},
		"--answer-column":          {"math", "--from", file(t, "a.csv", "problem,solution\nq,It is 2.\n")},
		"not a Countdown task":     {"countdown", "--from", file(t, "a.csv", "nums,target\n[1.5],2\n")},
		"partly for generating":    {"countdown", "--from", tasks, "--seed", "1"},
		"no file or folder":        {"math", "--from", strings.Repeat("missing/", 2)},
	} {
		_, log := run(t, 2, append(append([]string{"data"}, args...), "--out", t.TempDir())...)
		contains(t, log, want)
	}
}
