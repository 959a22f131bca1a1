// Package countdown makes Countdown tasks: reach a target from some numbers with
// + - * /, using each number once. Every task comes with a solution. The package
// knows no model and no reward.
package countdown

import (
	"fmt"
	"slices"

	"treepo/internal/data/dataset"
	"treepo/sampling"
)

// Options say how many tasks to make, and how hard. The tags name and describe the flags.
type Options struct {
	Train      int   `json:"train" help:"training tasks"`
	Test       int   `json:"test" help:"test tasks"`
	MinNumbers int   `json:"min_numbers" help:"fewest numbers in a task"`
	MaxNumbers int   `json:"max_numbers" help:"most numbers in a task"`
	MaxValue   int   `json:"max_value" help:"largest number in a task; the smallest is 1"`
	MinTarget  int   `json:"min_target" help:"lowest target"`
	MaxTarget  int   `json:"max_target" help:"highest target"`
	Seed       int64 `json:"seed" help:"the same seed gives the same tasks"`
}

// DefaultOptions returns tasks as hard as TinyZero's.
func DefaultOptions() Options {
	return Options{Train: 20000, Test: 1000, MinNumbers: 3, MaxNumbers: 4, MaxValue: 99, MinTarget: 10, MaxTarget: 100}
}

// A Task is a puzzle and one way to solve it.
type Task struct {
	Numbers  []int
	Target   int
	Equation string   // such as (7+3)*2
	Steps    []string // its operations in order, such as 7+3=10 and 10*2=20
}

const (
	testShare = 8       // one in testShare sets of numbers belongs to the test split
	patience  = 200_000 // draws in a row without a new task, after which Generate gives up
)

// Generate returns distinct tasks. The split of a task depends on its numbers alone, so no test task shares its numbers
// with a training task, even one from another call.
func Generate(o Options) (train, test []Task, err error) {
	if err := o.validate(); err != nil {
		return nil, nil, err
	}
	train, err = o.side("train", o.Train, false)
	if err != nil {
		return nil, nil, err
	}
	test, err = o.side("test", o.Test, true)
	return train, test, err
}

func (o Options) validate() error {
	for _, n := range []struct {
		field              string
		value, least, most int
	}{
		{"train", o.Train, 1, 5_000_000},
		{"test", o.Test, 1, 5_000_000},
		{"min_numbers", o.MinNumbers, 2, 6},
		{"max_numbers", o.MaxNumbers, o.MinNumbers, 6},
		{"max_value", o.MaxValue, 2, 1000}, // so that no product overflows
		{"min_target", o.MinTarget, 1, 1e9},
		{"max_target", o.MaxTarget, o.MinTarget, 1e9},
	} {
		if n.value < n.least || n.value > n.most {
			return sampling.Invalid(n.field, "is %d; use %d to %d", n.value, n.least, n.most)
		}
	}
	return nil
}

func (o Options) side(field string, count int, test bool) ([]Task, error) {
	d := dataset.Dice{Key: sampling.RootKey(o.Seed, nil)}
	if test {
		d.Key = d.Key.Child(1)
	}
	tasks, seen := make([]Task, 0, count), map[string]bool{}
	for misses := 0; len(tasks) < count; misses++ {
		if misses == patience {
			return nil, sampling.Invalid(field, "is %d, but only %d distinct tasks were found; "+
				"lower it, raise max_value or widen the targets", count, len(tasks))
		}
		numbers := make([]int, o.MinNumbers+d.Below(o.MaxNumbers-o.MinNumbers+1))
		for i := range numbers {
			numbers[i] = 1 + d.Below(o.MaxValue)
		}
		if isTest(numbers) != test {
			continue
		}
		// Several tries for each draw keep long tasks, which miss the range more often, as common as short ones.
		for range 20 {
			t := combine(numbers, &d)
			if t.value < o.MinTarget || t.value > o.MaxTarget {
				continue
			}
			if id := fmt.Sprint(numbers, t.value); !seen[id] {
				seen[id], misses = true, 0
				tasks = append(tasks, Task{Numbers: numbers, Target: t.value, Equation: t.String(), Steps: t.steps()})
			}
			break
		}
	}
	return tasks, nil
}

func isTest(numbers []int) bool {
	ids := make([]int32, len(numbers))
	for i, n := range numbers {
		ids[i] = int32(n)
	}
	slices.Sort(ids)
	return sampling.RootKey(0, ids)%testShare == 0
}
