package engine

import (
	"context"
	"io"
	"time"
)

// A request is one request inside the engine. Once submitted, it is the loop's own.
type request struct {
	ctx    context.Context
	rules  *rules
	groups []*group // one for each prompt, until the scheduler has taken them

	// A request has one of the two streams, and post is that one's.
	answers *Stream[GenerateEvent]
	trees   *Stream[RolloutEvent]
	post    func(report)

	samples     int // answers to each prompt
	scorePrompt bool
	promptTop   int

	submitted  time.Time
	unfinished int // prompts
	queued     int // groups that the scheduler holds
	report
}

func newRequest(r *rules) *request { return &request{rules: r, submitted: time.Now()} }

func (req *request) ended() bool { return req.end != nil }

// fail ends the request, unless it has ended.
func (req *request) fail(err error) {
	if !req.ended() {
		req.end = err
	}
}

func (req *request) finishPrompt() {
	if req.unfinished--; req.unfinished == 0 {
		req.fail(io.EOF)
	}
}

func (req *request) flush() { req.post(req.report) }

func (req *request) markStep(now time.Time) {
	if req.timing.Queued == 0 {
		req.timing.Queued = now.Sub(req.submitted)
	}
}

func (req *request) markToken(now time.Time) {
	req.timing.LastToken = now.Sub(req.submitted)
	if req.timing.FirstToken == 0 {
		req.timing.FirstToken = req.timing.LastToken
	}
}
