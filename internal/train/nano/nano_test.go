package nano

import (
	"encoding/json"
	"slices"
	"testing"

	"treepo/internal/data/countdown"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/trainer/reward"
)

func TestSolutionsEarnTheRewardACharacterAToken(t *testing.T) {
	scorer, _ := reward.New(reward.DefaultOptions())
	dir := t.TempDir()
	if err := (Task{}).WriteModel(dir, 0); err != nil {
		t.Fatal(err)
	}
	config, err := model.ReadConfig(dir, model.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	p, err := runner.ReadTokenizer(dir, config)
	if err != nil {
		t.Fatal(err)
	}
	if n := p.Config.Parameters(); n < 400_000 || n > 600_000 || !slices.Equal(p.EOS, []int32{EOS}) {
		t.Errorf("%d parameters, and the EOS ids %v", n, p.EOS)
	}
	train, test, err := Tasks()
	if err != nil {
		t.Fatal(err)
	}
	for _, task := range slices.Concat(train, test) {
		text := Prompt(task) + Solution(task)
		if !solves(t, scorer, Solution(task), task) ||
			!slices.Equal(p.Tokenizer.Encode(text, true), []int32(text)) {
			t.Fatalf("%q earns less than 1, or has other ids than its characters", text)
		}
	}
	if text := "é ⟡\x00"; p.Tokenizer.Decode(p.Tokenizer.Encode(text, true), false) != text {
		t.Errorf("%q does not survive the tokenizer", text)
	}
}

func solves(t *testing.T, scorer *reward.Scorer, response string, task countdown.Task) bool {
	truth, _ := json.Marshal(map[string]any{"numbers": task.Numbers, "target": task.Target})
	results, err := scorer.Score(t.Context(), reward.Task{DataSource: "countdown", GroundTruth: truth}, response)
	return err == nil && results[0].Score == 1
}
