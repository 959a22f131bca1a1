package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"treepo/internal/testing/testmodel"
)

func TestRolloutScoresItsTreesAndExportsThem(t *testing.T) {
	dir, model := t.TempDir(), testmodel.Write(t, testmodel.Spec{})
	out := filepath.Join(dir, "t.jsonl")
	pairs := filepath.Join(dir, "p.jsonl")
	steps := filepath.Join(dir, "s.jsonl")
	data := file(t, "d.jsonl", `{"prompt": "hi", "ground_truth": {"pattern": "^.a"}, "reward": "mine"}`)
	flags := strings.Fields("--growth split --max-tokens 3 --temperature 1e6 --allowed-token-ids 97,98 --seed 1")
	run(t, 0, on(model, "rollout", append(flags, "--data", data, "--reward", "format",
		"--out", out, "--pairs", pairs, "--steps", steps)...)...)

	type row struct {
		Text             string
		Reward           float64
		Carried          string    `json:"prompt_reward"`
		NodeValues       []float64 `json:"node_values"`
		Prompt           any
		Chosen, Rejected []struct{ Role, Content string }
		Completions      []string
		Labels           []bool
	}
	read := func(path string, count int) (rows []row) {
		text, err := os.ReadFile(path)
		check(t, err)
		for line := range bytes.Lines(text) {
			rows = append(rows, row{})
			check(t, json.Unmarshal(line, &rows[len(rows)-1]))
		}
		if len(rows) != count {
			t.Fatalf("got %s", text)
		}
		return rows
	}
	// Eight rows split evenly over the eight texts, of which those with a in the middle are right.
	for _, r := range read(out, 8) {
		want := float64('b' - r.Text[1])
		if r.Reward != want || !slices.Equal(r.NodeValues, []float64{0.5, want, want}) || r.Carried != "mine" {
			t.Errorf("a trajectory is %+v", r)
		}
	}
	for _, r := range read(pairs, 2) {
		chosen, rejected := r.Chosen[0].Content, r.Rejected[0].Content
		if chosen[0] != rejected[0] || chosen[1] != 'a' || rejected[1] != 'b' || r.Chosen[0].Role != "assistant" {
			t.Errorf("a pair is %+v", r)
		}
	}
	for _, r := range read(steps, 8) {
		right := r.Completions[1] == "a"
		if !slices.Equal(r.Labels, []bool{true, right, right}) || !strings.Contains(r.Prompt.(string), "hi") {
			t.Errorf("the steps are %+v", r)
		}
	}

	for want, more := range map[string][]string{
		"needs a reward": {"--pairs", pairs},
		"or auto":        {"--reward", "maths"},
		"another name":   {"--reward", "format", "--pairs", pairs, "--steps", pairs},
		"give --reward":  {"--growth", "adaptive"},
		"set growth to":  {"--growth", "split", "--fallback-policy", "block"},
		"at most 4096":   {"--growth", "split", "--max-width", "5000"},
		"for one PROMPT": {"--reward", "math", "--ground-truth", "1"},
	} {
		if _, log := run(t, 2, on(model, "rollout", append(more, "--data", data)...)...); !strings.Contains(log, want) {
			t.Errorf("%v gives %s", more, log)
		}
	}
}

func TestRolloutGrowsAnAdaptiveTreeByModelOrURL(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	_, url := serve(t, model)
	grow := func(pattern string, source ...string) string {
		data := file(t, "d.jsonl", `{"prompt": "hi", "ground_truth": {"pattern": "`+pattern+`"}}`)
		out, _ := run(t, 0, slices.Concat(source, strings.Fields("--growth adaptive --max-width 16 --initial-width 4 "+
			"--max-tokens 4 --temperature 1e6 --allowed-token-ids 97,98 --seed 1 --reward format --data "+data))...)
		return out
	}
	mixed := grow("^.a", on(model, "rollout")...)
	same(t, "the tree from a server", grow("^.a", "rollout", "--url", url), mixed)
	for line := range strings.Lines(mixed) {
		same(t, "a reward", gjson.Get(line, "reward").Float(), float64('b'-gjson.Get(line, "text").Str[1]))
	}
	if uniform := grow("^c", "rollout", "--url", url); column(uniform, "text") == column(mixed, "text") {
		t.Errorf("the rewards did not steer the tree:\n%s", mixed)
	}
}
