package nano

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/sampling"
	"treepo/trainer/agent"
)

// The text around a call's expression is one token on each side.
const (
	openCall  = `<tool_call>{"name": "calc", "arguments": {"expression": "`
	closeCall = `"}}</tool_call>`
)

const calculatorTemplate = "{% for tool in tools or [] %}{{ tool.function.name }}:{% endfor %}" +
	"{% for m in messages %}{% if m.role == 'tool' %}={{ m.content }};{% else %}{{ m.content }}{% endif %}" +
	"{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"

// CalculatorTool adds or subtracts two numbers, so a longer sum takes several calls.
func CalculatorTool() agent.Function {
	expression := regexp.MustCompile(`^(\d{1,9})([+-]\d{1,9})$`)
	return agent.Function{
		Schema: json.RawMessage(`{"type": "function", "function": {"name": "calc", "description": "a+b or a-b", ` +
			`"parameters": {"type": "object", "properties": {"expression": {"type": "string"}}}}}`),
		Run: func(_ context.Context, arguments json.RawMessage) (string, error) {
			parts := expression.FindStringSubmatch(gjson.GetBytes(arguments, "expression").Str)
			if parts == nil {
				return "", errors.New("use a+b or a-b")
			}
			a, _ := strconv.Atoi(parts[1]) // both are digits
			b, _ := strconv.Atoi(parts[2])
			return strconv.Itoa(a + b), nil
		},
	}
}

// A sum is four terms of three digits. Its running total has three digits too.
type sum []int

func drawSum(key sampling.Key) sum {
	var s sum
	for total, draw := 0, 1; len(s) < 4; draw++ {
		term := 100 + int(900*key.Uniform(draw)) - total
		if term >= 100 || term <= -100 {
			s, total = append(s, term), total+term
		}
	}
	return s
}

func (s sum) prompt() (text string, total int) {
	for _, term := range s {
		text, total = text+fmt.Sprintf("%+d", term), total+term
	}
	return text[1:] + "?", total
}

// demonstration calls the calculator at half of the steps. At the others it writes the
// total itself, which the model cannot learn to do. So the warm start is mostly wrong.
func (s sum) demonstration(key sampling.Key) Demonstration {
	prompt, _ := s.prompt()
	d, total := Demonstration{Prompt: "calc:" + prompt, Parts: []string{""}}, s[0]
	for i, term := range s[1:] {
		turn, step := &d.Parts[len(d.Parts)-1], fmt.Sprintf("%d%+d", total, term)
		total += term
		if key.Uniform(i) < 0.5 {
			*turn += openCall + step + closeCall + eosText
			d.Parts = append(d.Parts, fmt.Sprintf("=%d;", total), "")
		} else {
			*turn += fmt.Sprintf("(%s) =%d;", step, total) // as long as a call, which makes the copying easy
		}
	}
	d.Parts[len(d.Parts)-1] += fmt.Sprintf("#### %d%s", total, eosText)
	return d
}

// Calculator returns sums that the model cannot do alone.
func Calculator() Task {
	const tests, trains = 256, 8192
	var sums []sum
	var rows []dataset.Row
	seen, key := map[string]bool{}, sampling.RootKey(0, nil)
	for draw := 0; len(rows) < tests+trains; draw++ {
		s := drawSum(key.Child(draw))
		if prompt, total := s.prompt(); !seen[prompt] {
			seen[prompt], sums = true, append(sums, s)
			info := dataset.RowInfo{Split: "train", Index: len(rows) - tests, Solution: strconv.Itoa(total)}
			if len(rows) < tests {
				info.Split, info.Index = "test", len(rows)
			}
			rows = append(rows, dataset.MathRow("treepo/gsm8k", prompt, info.Solution, info))
		}
	}
	return Task{
		Train: rows[tests:], Test: rows[:tests],
		template: calculatorTemplate, words: []string{openCall, closeCall},
		Demonstrate: func(key sampling.Key, i int) Demonstration {
			return sums[tests+int(key.Uniform(i)*trains)].demonstration(key.Child(i))
		},
	}
}
