package nano

import (
	"fmt"
	"strings"

	"treepo/internal/data/countdown"
)

// Source is the data_source of the tasks.
const Source = "countdown-nano"

// Tasks returns the same tasks for every run, so that seeds can be compared.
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
