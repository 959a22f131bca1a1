// Package reward scores a response against its task's ground truth, by rule.
// A response is only ever parsed, in time linear in its length, and never run.
package reward

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A Task is what a data row says about how to score its responses.
type Task struct {
	DataSource  string          // picks the reward
	GroundTruth json.RawMessage // a string, a number or an object
}

// A Result is the verdict on one response.
type Result struct {
	Score float64 // what training maximizes
	Acc   float64 // 1 for a right answer, else 0
	// Answer is the response's answer in a standard spelling, for majority
	// votes, or "" if it has none. For one task, equal answers have equal Acc.
	Answer string
}

// ErrUnknownSource is in the chain of the error for a task that no reward fits.
var ErrUnknownSource = errors.New("no reward is known for the data source")

// Check returns the error that [Score] would give for any response to t: an
// unknown data source, or a ground truth that its reward cannot read.
func Check(t Task) error {
	_, err := Score(t, "")
	return err
}

// Score judges a response: the model's text alone, without the prompt or special tokens.
func Score(t Task, response string) (Result, error) {
	var score func(truth json.RawMessage, response string) (Result, error)
	switch source := t.DataSource; {
	case strings.Contains(source, "countdown"):
		score = scoreCountdown
	case source == "openai/gsm8k", source == "treepo/gsm8k":
		score = Strict.score
	case source == "treepo/arithmetic":
		score = Flexible.score
	default:
		return Result{}, fmt.Errorf("%w %.80q; use openai/gsm8k, treepo/arithmetic, or a name that contains countdown", ErrUnknownSource, source)
	}
	if len(t.GroundTruth) == 0 || string(t.GroundTruth) == "null" {
		return Result{}, fmt.Errorf("the row has no ground truth, which %.80q needs; give it as reward_model.ground_truth", t.DataSource)
	}
	return score(t.GroundTruth, response)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// digitsAt returns the run of ASCII digits that text opens with.
func digitsAt(text string) string {
	end := 0
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	return text[:end]
}
