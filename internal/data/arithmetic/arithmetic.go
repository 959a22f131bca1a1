// Package arithmetic generates addition and subtraction tasks on two numbers, which even the smallest pretrained models
// can sometimes solve. It knows no model.
package arithmetic

import (
	"fmt"
	"strconv"
	"strings"

	"treepo/internal/data/dataset"
	"treepo/sampling"
)

// Source is the data_source of the tasks.
const Source = "treepo/arithmetic"

// Options say how many tasks to make, and how hard. The tags name and describe the flags.
type Options struct {
	Train       int    `json:"train" help:"training tasks"`
	Test        int    `json:"test" help:"test tasks"`
	MaxValue    int    `json:"max_value" help:"largest number in a task; the smallest is 1"`
	Seed        int64  `json:"seed" help:"the same seed gives the same tasks"`
	Instruction string `json:"instruction" help:"text to append to each question, such as: Think step by step."`
}

// DefaultOptions returns tasks on numbers of up to two digits.
func DefaultOptions() Options { return Options{Train: 4000, Test: 200, MaxValue: 99} }

// Generate returns training and test tasks. No pair of numbers occurs twice, within a split or across the two.
func Generate(o Options) (train, test []dataset.Row, err error) {
	const most = 5_000_000
	switch {
	case o.MaxValue < 2 || o.MaxValue > 1e6:
		return nil, nil, sampling.Invalid("max_value", "is %d; use 2 to 1000000", o.MaxValue)
	case o.Train < 1 || o.Train > most:
		return nil, nil, sampling.Invalid("train", "is %d; use 1 to %d", o.Train, most)
	case o.Test < 1 || o.Test > most:
		return nil, nil, sampling.Invalid("test", "is %d; use 1 to %d", o.Test, most)
	}
	if pairs := o.MaxValue * (o.MaxValue + 1) / 2; o.Train+o.Test > pairs {
		return nil, nil, sampling.Invalid("max_value", "is %d, which gives only %d pairs of numbers for %d tasks; "+
			"raise it, or ask for fewer tasks", o.MaxValue, pairs, o.Train+o.Test)
	}
	d := dealer{o, dataset.Dice{Key: sampling.RootKey(o.Seed, nil)}, map[[2]int]bool{}}
	test = d.deal("test", o.Test) // first, so that the number of training tasks does not change them
	return d.deal("train", o.Train), test, nil
}

type dealer struct {
	Options
	dataset.Dice
	used map[[2]int]bool
}

func (d *dealer) deal(split string, n int) (rows []dataset.Row) {
	for len(rows) < n {
		a, b := 1+d.Below(d.MaxValue), 1+d.Below(d.MaxValue)
		pair := [2]int{max(a, b), min(a, b)}
		if d.used[pair] {
			continue
		}
		d.used[pair] = true
		question, answer := fmt.Sprintf("%d + %d", a, b), strconv.Itoa(a+b)
		if d.Below(2) == 0 {
			question = fmt.Sprintf("%d - %d", pair[0], pair[1])
			answer = strconv.Itoa(pair[0] - pair[1])
		}
		info := dataset.RowInfo{Split: split, Index: len(rows), Solution: question + " = " + answer}
		prompt := strings.TrimSpace("What is " + question + "? " + d.Instruction)
		rows = append(rows, dataset.MathRow(Source, prompt, answer, info))
	}
	return rows
}
