package countdown

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"treepo/trainer/reward"
)

func TestTasksAreSolvedDistinctAndApart(t *testing.T) {
	scorer, _ := reward.New(reward.DefaultOptions())
	sides := map[string]int{} // of each set of numbers, under any seed
	for seed := range int64(3) {
		o := Options{
			Train: 600, Test: 100, MinNumbers: 2, MaxNumbers: 5, MaxValue: 9, MinTarget: 5, MaxTarget: 40, Seed: seed,
		}
		train, test, err := Generate(o)
		if err != nil || len(train) != 600 || len(test) != 100 {
			t.Fatalf("%d and %d tasks, %v", len(train), len(test), err)
		}
		if again, _, _ := Generate(o); !reflect.DeepEqual(again, train) {
			t.Error("one seed gave other tasks")
		}
		seen := map[string]bool{}
		for side, tasks := range [][]Task{train, test} {
			for _, task := range tasks {
				if !solves(t, scorer, "<answer>"+task.Equation+"</answer>", task) ||
					task.Target < 5 || task.Target > 40 || slices.Min(task.Numbers) < 1 ||
					slices.Max(task.Numbers) > 9 ||
					len(task.Steps) != len(task.Numbers)-1 ||
					!strings.HasSuffix(task.Steps[len(task.Steps)-1], fmt.Sprint("=", task.Target)) {
					t.Fatalf("%+v is unsolved or out of range", task)
				}
				id := fmt.Sprint(task.Numbers, task.Target)
				set := fmt.Sprint(slices.Sorted(slices.Values(task.Numbers)))
				if other, known := sides[set]; seen[id] || known && other != side {
					t.Fatalf("%+v is a repeat, or on both sides", task)
				}
				seen[id], sides[set] = true, side
			}
		}
	}
}

func TestTooFewTasksExist(t *testing.T) {
	_, _, err := Generate(Options{
		Train: 99, Test: 1, MinNumbers: 2, MaxNumbers: 2, MaxValue: 3, MinTarget: 1, MaxTarget: 9,
	})
	if err == nil || !strings.Contains(err.Error(), "train is 99, but only") {
		t.Errorf("got %v", err)
	}
}

func solves(t *testing.T, scorer *reward.Scorer, response string, task Task) bool {
	truth, _ := json.Marshal(map[string]any{"numbers": task.Numbers, "target": task.Target})
	results, err := scorer.Score(t.Context(), reward.Task{DataSource: "countdown", GroundTruth: truth}, response)
	return err == nil && results[0].Score == 1
}
