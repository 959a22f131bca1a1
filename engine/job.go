package engine

import (
	"context"
	"io"
	"time"
)

// A job is one request inside the engine. Once submitted, it is the loop's own.
type job struct {
	ctx     context.Context
	rules   *rules
	growths []*growth // one for each prompt, until the scheduler has taken them

	// A job has one of the two streams, and post is that one's.
	answers *Stream[GenerateEvent]
	trees   *Stream[RolloutEvent]
	post    func(report)

	samples     int // answers to each prompt
	scorePrompt bool
	promptTop   int

	submitted  time.Time
	unfinished int // prompts
	queued     int // growths that the scheduler holds
	report
}

func newJob(r *rules) *job { return &job{rules: r, submitted: time.Now()} }

func (j *job) ended() bool { return j.end != nil }

// fail ends the job, unless it has ended.
func (j *job) fail(err error) {
	if !j.ended() {
		j.end = err
	}
}

func (j *job) finishPrompt() {
	if j.unfinished--; j.unfinished == 0 {
		j.fail(io.EOF)
	}
}

func (j *job) flush() { j.post(j.report) }

func (j *job) markStep(now time.Time) {
	if j.timing.Queued == 0 {
		j.timing.Queued = now.Sub(j.submitted)
	}
}

func (j *job) markToken(now time.Time) {
	j.timing.LastToken = now.Sub(j.submitted)
	if j.timing.FirstToken == 0 {
		j.timing.FirstToken = j.timing.LastToken
	}
}
