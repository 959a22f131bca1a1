package nano

import (
	"fmt"
	"strings"

	"treepo/internal/data/countdown"
	"treepo/internal/data/dataset"
	"treepo/sampling"
)

// A Task is what a nano run learns. Its rows are the same for every run, so that seeds can be compared.
type Task struct {
	Train, Test []dataset.Row
	// Demonstrate returns the i-th demonstration of the warm start's batch that key selects.
	Demonstrate func(key sampling.Key, i int) Demonstration

	template string   // the chat template; an empty one joins the messages' contents
	words    []string // texts that get a token of their own
}

// A Demonstration is a solved task. Its parts are the model's turns, and between them the results of tools.
type Demonstration struct {
	Prompt string
	Parts  []string
}

// Countdown returns tasks of three numbers.
func Countdown() (Task, error) {
	train, test, err := Tasks()
	return Task{
		Train: countdown.Rows(train, Source, "train", Prompt), Test: countdown.Rows(test, Source, "test", Prompt),
		Demonstrate: func(key sampling.Key, i int) Demonstration {
			t := train[int(key.Uniform(i)*float64(len(train)))]
			return Demonstration{Prompt(t), []string{Solution(t) + eosText}}
		},
	}, err
}

// Source is the data_source of the Countdown tasks.
const Source = "countdown-nano"

// Tasks returns the Countdown tasks.
func Tasks() (train, test []countdown.Task, err error) {
	return countdown.Generate(countdown.Options{
		Train: 8192, Test: 512, MinNumbers: 3, MaxNumbers: 3, MaxValue: 12, MinTarget: 1, MaxTarget: 50,
	})
}

// Prompt returns a text such as "7 3 2:20<think>".
func Prompt(t countdown.Task) string {
	return fmt.Sprintf("%s:%d<think>", strings.Trim(fmt.Sprint(t.Numbers), "[]"), t.Target)
}

// Solution returns the response to learn, such as "7+3=10,10*2=20\n<answer>(7+3)*2</answer>".
func Solution(t countdown.Task) string {
	return strings.Join(t.Steps, ",") + "\n<answer>" + t.Equation + "</answer>"
}
