// Package reward scores a response against its task: by a built-in rule, by a Python function, at a
// web address, or by a [Reward] of the caller's. Only the code reward ever runs a response, and that in
// a sandbox. The package knows no model and no tokenizer.
package reward

import (
	"context"
	"encoding/json"
	"errors"
	"sort"
)

// A Task is what a data row says about how to score its responses.
type Task struct {
	DataSource  string          // picks the reward
	GroundTruth json.RawMessage // any JSON, or nil
	ExtraInfo   json.RawMessage // an object, or nil
}

// A Result is the verdict on one response.
type Result struct {
	Score float64 `json:"score"` // what training maximizes
	Acc   float64 `json:"acc"`   // 1 for a right answer, else 0
	// AccIsScore says that the reward gave no Acc of its own.
	AccIsScore bool `json:"-"`
	// Answer is the response's answer in a standard spelling, for majority votes, or "" if it has none.
	Answer string `json:"answer,omitempty"`
	// Lost says that there is no verdict, because the episode broke off or a user's reward ran out of time. Score is
	// then only an upper bound: training lowers it, so that the response outranks none that has a verdict.
	Lost bool `json:"-"`
	// NoAnswers says that the reward judges whole responses, and never has an Answer.
	NoAnswers bool `json:"-"`

	Parts    map[string]float64 `json:"parts,omitempty"`     // other figures, for the log
	Credits  []Credit           `json:"credits,omitempty"`   // the shares of Score that are paid before the end
	TimedOut bool               `json:"timed_out,omitempty"` // it counts as wrong for reaching a limit on time or work
	Why      string             `json:"why,omitempty"`       // it is wrong, where that is not plain to see
}

// A Credit is paid for the text that ends at a byte of the response.
type Credit struct {
	End   int     `json:"end"`
	Value float64 `json:"value"`
}

// PerToken returns each token's credits, or nil if there are none. A credit goes to the last token of its text whose
// mask is not 0; with no such token, it is paid at the end. length returns the bytes in the text of the first n tokens.
func (r Result) PerToken(mask []int32, length func(n int) int) []float64 {
	if len(r.Credits) == 0 || len(mask) == 0 {
		return nil
	}
	paid := make([]float64, len(mask))
	for _, c := range r.Credits {
		t := sort.Search(len(mask)-1, func(t int) bool { return length(t+1) >= c.End })
		for t >= 0 && mask[t] == 0 {
			t--
		}
		if t >= 0 {
			paid[t] += c.Value
		}
	}
	return paid
}

// A Reward is one of the caller's own, for [Options.Own]. It is called from many goroutines at once, and should
// return when ctx ends: the result is then Lost. An error or a panic means that the reward is broken.
type Reward interface {
	Score(ctx context.Context, t Task, response string) (Result, error)
}

// Func makes a function a [Reward].
type Func func(ctx context.Context, t Task, response string) (Result, error)

// Score calls f.
func (f Func) Score(ctx context.Context, t Task, response string) (Result, error) {
	return f(ctx, t, response)
}

var (
	// ErrUnknownSource is in the chain of the error for a task that no reward fits.
	ErrUnknownSource = errors.New("no reward is known for the data source")
	// ErrBroken is in the chain of the error for a reward that failed each time it was tried.
	ErrBroken = errors.New("is broken")
)

// A grader judges the responses to one task.
type grader func(ctx context.Context, response string) (Result, error)

// A preparer is a reward that has been opened. It reads a task's truth, and refuses one that it cannot use.
type preparer func(Task) (grader, error)

// pure makes a grader of a rule that cannot fail, and takes time in proportion to the response.
func pure(rule func(response string) Result) grader {
	return func(_ context.Context, response string) (Result, error) { return rule(response), nil }
}

// verdict pays r as right or as wrong.
func (p Pay) verdict(right bool, r Result) Result {
	r.Score, r.Acc = p.Wrong, 0
	if right {
		r.Score, r.Acc = p.Right, 1
	}
	return r
}

// unless pays a whole response as right, unless there is a fault.
func (p Pay) unless(fault string) Result {
	return p.verdict(fault == "", Result{Why: fault, NoAnswers: true})
}

// Scores returns each result's Score.
func Scores(results []Result) []float64 {
	scores := make([]float64, len(results))
	for i, r := range results {
		scores[i] = r.Score
	}
	return scores
}
