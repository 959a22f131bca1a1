package nano

import (
	"slices"
	"testing"

	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/trainer/reward"
)

func TestSolutionsEarnTheRewardACharacterAToken(t *testing.T) {
	dir := t.TempDir()
	if err := (Task{}).WriteModel(dir, 0); err != nil {
		t.Fatal(err)
	}
	p, err := runner.Read(dir, model.Overrides{})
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
		if reward.Countdown(Solution(task), task.Numbers, task.Target).Score != 1 ||
			!slices.Equal(p.Tokenizer.Encode(text, true), []int32(text)) {
			t.Fatalf("%q earns less than 1, or has other ids than its characters", text)
		}
	}
	if text := "é ⟡\x00"; p.Tokenizer.Decode(p.Tokenizer.Encode(text, true), false) != text {
		t.Errorf("%q does not survive the tokenizer", text)
	}
}
