// Package convert turns rows of public data sets (GSM8K, MATH, Countdown) into verl's layout, with verl's prompts.
package convert

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/internal/text/boxed"
)

// Columns name the question and answer columns of a source. An empty name selects the usual column names.
type Columns struct {
	Question string `json:"question_column" help:"the column of questions; question or problem if unset"`
	Answer   string `json:"answer_column" help:"the column of worked solutions, or of bare answers; solution or answer if unset"`
}

// A Converter turns one record of a source into a task in verl's layout.
type Converter func(r dataset.Record, info dataset.RowInfo) (dataset.Row, error)

// need reads the column that a flag has named, or else one with a usual name.
func need(r dataset.Record, flag, named string, usual ...string) (gjson.Result, error) {
	if named != "" {
		usual = []string{named}
	}
	value, err := r.NeedBy(flag, usual...)
	if err == nil && strings.TrimSpace(value.String()) == "" {
		err = fmt.Errorf("%s: %q is empty; fill it in, or remove the row", r.Where, usual[0])
	}
	return value, err
}

func (c Columns) read(r dataset.Record) (question, answer string, err error) {
	q, err := need(r, "--question-column", c.Question, "question", "problem")
	if err != nil {
		return "", "", err
	}
	a, err := need(r, "--answer-column", c.Answer, "solution", "answer")
	if err == nil && (q.Type == gjson.JSON || a.Type == gjson.JSON) {
		err = fmt.Errorf("%s: the question or the answer is a list or an object; name columns that hold text", r.Where)
	}
	return q.String(), a.String(), err
}

// GSM8K takes as the ground truth what follows #### in the answer, or the whole answer if it has no ####.
func (c Columns) GSM8K(r dataset.Record, info dataset.RowInfo) (dataset.Row, error) {
	question, truth, err := c.read(r)
	if at := strings.LastIndex(truth, "####"); at >= 0 {
		info.Solution, truth = truth, truth[at+len("####"):]
	}
	truth = strings.TrimSpace(truth)
	if strings.Contains(truth, ",") && !thousands.MatchString(truth) && err == nil {
		err = fmt.Errorf("%s: the commas in the answer %.40q are not thousands separators; "+
			"write a number with a decimal point", r.Where, truth)
	}
	return dataset.MathRow("openai/gsm8k",
		question+` Let's think step by step and output the final answer after "####".`,
		strings.ReplaceAll(truth, ",", ""), info), err
}

var (
	thousands = regexp.MustCompile(`^-?\d{1,3}(?:,\d{3})+(?:\.\d+)?$`)
	// A few solutions of MATH box their answer in these ways.
	bareBox = regexp.MustCompile(`\\boxed\s+([^\s${][^$]*)`)
)

// Math takes as the ground truth the solution's last \boxed{}, or else the column of bare answers.
func (c Columns) Math(r dataset.Record, info dataset.RowInfo) (dataset.Row, error) {
	question, truth, err := c.read(r)
	solution := bareBox.ReplaceAllString(strings.NewReplacer(`\fbox{`, `\boxed{`, `\boxed {`, `\boxed{`).Replace(truth),
		`\boxed{$1}`)
	content, found := boxed.Last(solution)
	switch answer := r.Column("answer"); {
	case found && strings.TrimSpace(content) == "" && err == nil:
		err = fmt.Errorf("%s: %w", r.Where, ErrEmptyBox)
	case found:
		info.Solution, truth = solution, content
	case c.Answer == "" && answer.String() != "":
		truth = answer.String()
	case c.Answer == "" && err == nil:
		err = fmt.Errorf(`%s: the solution has no \boxed{} answer; name the column of bare answers in --answer-column`,
			r.Where)
	}
	return dataset.MathRow("DigitalLearningGmbH/MATH-lighteval",
		question+` Let's think step by step and output the final answer within \boxed{}.`,
		strings.TrimSpace(truth), info), err
}

// ErrEmptyBox marks a row that no response could get right. MATH's training set has some.
var ErrEmptyBox = errors.New("the solution's \\boxed{} is empty")
