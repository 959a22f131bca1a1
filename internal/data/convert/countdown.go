package convert

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"treepo/internal/data/countdown"
	"treepo/internal/data/dataset"
)

// CountdownColumns name the columns of a source of Countdown tasks.
type CountdownColumns struct {
	Numbers string `json:"numbers_column" help:"with --from, the column of each task's numbers; nums or numbers if unset"`
	Target  string `json:"target_column" help:"with --from, the column of targets; target if unset"`
}

// Task reads a record. The numbers may be a list, or a text such as [3 5 7].
func (c CountdownColumns) Task(r dataset.Record) (t countdown.Task, err error) {
	numbers, err := need(r, "--numbers-column", c.Numbers, "nums", "numbers")
	if err != nil {
		return t, err
	}
	target, err := need(r, "--target-column", c.Target, "target")
	if err != nil {
		return t, err
	}
	words := strings.FieldsFunc(numbers.String(), func(r rune) bool { return strings.ContainsRune("[](),; \t\n", r) })
	for i, word := range append(words, strings.TrimSpace(target.String())) {
		x, err := strconv.ParseFloat(word, 64)
		if err != nil || x != math.Trunc(x) || math.Abs(x) >= 1<<53 || x < 0 && i < len(words) || len(words) == 0 {
			return t, fmt.Errorf("%s: the numbers %.40s and the target %.40s are not a Countdown task; "+
				"give whole numbers, as in [3, 5, 7] and 22", r.Where, numbers.Raw, target.Raw)
		}
		t.Numbers, t.Target = append(t.Numbers, int(x)), int(x)
	}
	t.Numbers = t.Numbers[:len(words)]
	return t, nil
}

// HoldOut splits tasks into at most trainSize training tasks and testSize test tasks. The test split takes the last
// tasks, at most half of all, and no training task has the same numbers as a test task.
func HoldOut(tasks []countdown.Task, trainSize, testSize int) (train, test []countdown.Task) {
	key := func(t countdown.Task) string { return fmt.Sprint(slices.Sorted(slices.Values(t.Numbers))) }
	test = tasks[len(tasks)-min(testSize, len(tasks)/2):]
	held := map[string]bool{}
	for _, t := range test {
		held[key(t)] = true
	}
	train = slices.DeleteFunc(slices.Clone(tasks), func(t countdown.Task) bool { return held[key(t)] })
	return train[:min(trainSize, len(train))], test
}
