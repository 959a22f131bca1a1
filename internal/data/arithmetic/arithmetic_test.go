package arithmetic

import (
	"fmt"
	"go/token"
	"go/types"
	"strings"
	"testing"

	"treepo/trainer/reward"
)

func TestTasksAreRightAndShareNoNumbers(t *testing.T) {
	train, test, err := Generate(Options{Train: 200, Test: 10, MaxValue: 20}) // every pair
	if err != nil || len(train) != 200 || len(test) != 10 {
		t.Fatal(len(train), len(test), err)
	}
	scorer, _ := reward.New(reward.DefaultOptions())
	seen := map[[2]int]bool{}
	for _, row := range append(train, test...) {
		question := strings.Trim(row.Prompt[0].Content, "What is?")
		var a, b int
		if _, err := fmt.Sscanf(question, "%d %s %d", &a, new(string), &b); err != nil || seen[[2]int{a, b}] {
			t.Fatalf("%q cannot be read (%v), or repeats a pair", question, err)
		}
		seen[[2]int{a, b}], seen[[2]int{b, a}] = true, true

		value, _ := types.Eval(token.NewFileSet(), nil, 0, question)
		task := reward.Task(row.Truth())
		for response, want := range map[string]float64{"It is %v.": 1, "%v, or 1000": 0} {
			got, err := scorer.Score(t.Context(), task, fmt.Sprintf(response, value.Value))
			if err != nil || got[0].Acc != want {
				t.Fatalf("%s, with the truth %s: %q gives %+v, %v", question, task.GroundTruth, response, got, err)
			}
		}
	}
	if _, _, err := Generate(Options{Train: 201, Test: 10, MaxValue: 20}); err == nil ||
		!strings.Contains(err.Error(), "210 pairs") {
		t.Errorf("too many tasks gave the error %v", err)
	}
}
