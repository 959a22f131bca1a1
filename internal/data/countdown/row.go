package countdown

import (
	"fmt"
	"strings"

	"treepo/internal/data/dataset"
)

// Rows turns the tasks of a split into rows in verl's layout. prompt writes each task's prompt.
func Rows(tasks []Task, source, split string, prompt func(Task) string) []dataset.Row {
	type truth struct {
		Numbers []int `json:"numbers"`
		Target  int   `json:"target"`
	}
	rows := make([]dataset.Row, len(tasks))
	for i, t := range tasks {
		rows[i] = dataset.MathRow(source, prompt(t), truth{t.Numbers, t.Target}, dataset.RowInfo{
			Split: split, Index: i, Solution: t.Equation,
		})
	}
	return rows
}

// Prompt is TinyZero's prompt for a base model (github.com/Jiayi-Pan/TinyZero,
// Apache-2.0), word for word, so that results can be compared.
func Prompt(t Task) string {
	return fmt.Sprintf("A conversation between User and Assistant. The user asks a question, "+
		"and the Assistant solves it. "+
		"The assistant first thinks about the reasoning process in the mind and then provides the user with the "+
		"answer.\n"+
		"User: Using the numbers %s, create an equation that equals %d. "+
		"You can use basic arithmetic operations (+, -, *, /) and each number can only be used once. "+
		"Show your work in <think> </think> tags. "+
		"And return the final answer in <answer> </answer> tags, for example <answer> (1 + 2) / 3 </answer>.\n"+
		"Assistant: Let me solve this step by step.\n<think>",
		strings.ReplaceAll(fmt.Sprint(t.Numbers), " ", ", "), t.Target)
}
