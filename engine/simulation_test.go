package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"treepo/internal/device"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

// A slot is what a fake device keeps in the place of keys and values.
type slot struct {
	prefix  sampling.Key // of the tokens up to and including its own
	weights int
}

// A simulation runs a scheduler with no goroutine and no tokenizer, on a device that checks what each row reads.
type simulation struct {
	*scheduler
	t       *testing.T
	memory  [][device.PageSize]slot
	after   []slot // by recurrent state
	weights int
	running []*request
}

func newSimulation(t *testing.T, pages, states, slots, prefill int) *simulation {
	return &simulation{
		scheduler: newScheduler(pages, states, slots, prefill), t: t, memory: make([][device.PageSize]slot, pages),
		after: make([]slot, states),
	}
}

func (s *simulation) add(r RolloutRequest) *request {
	req := newRequest(&rules{stopIDs: r.Sampling.StopTokenIDs, tag: []int32{1, 2}}, r.Prompts, r.Sampling.Seed)
	req.rules.sample.Given = -1
	req.trees = new(events[RolloutEvent])
	must(0, req.addTrees(r.Tree, nil, 1024))(s.t)
	s.running = append(s.running, req)
	s.Add(req)
	return req
}

// process stands for the output processor: a token has no text, and only a stop id ends a path.
func (s *simulation) process(results []device.SampleResult) (outputs []output) {
	for _, seq := range s.scheduled {
		o := output{scheduledSeq: seq}
		switch w := seq.work.(type) {
		case *prefill:
			o.finished = seq.table.Len()+seq.rows == len(w.tokens())
		case *decode:
			if seq.samples > 0 {
				w.take(&o, results[:seq.samples], func(d *decode, r *device.SampleResult) {
					if !d.append(r) && slices.Contains(seq.request.rules.stopIDs, r.Token) {
						d.segment.End = tree.Stop
					}
					d.segment.TextEnds = append(d.segment.TextEnds, 0)
					d.ended = d.segment.End != "" || d.full()
				})
			}
		}
		outputs, results = append(outputs, o), results[seq.samples:]
	}
	return outputs
}

func (s *simulation) step() {
	b := s.Next()
	if len(s.scheduled) == 0 && len(s.groups) > 0 || len(s.scheduled) > s.maxSequences ||
		len(b.Rows) > s.maxSequences+s.prefillChunk {
		s.t.Fatalf("a step has %d sequences and %d rows, while %d trees wait",
			len(s.scheduled), len(b.Rows), len(s.groups))
	}
	for _, c := range b.Copies {
		s.memory[c.To] = s.memory[c.From]
	}
	at := func(row device.Row, position int32) *slot {
		return &s.memory[b.Pages[row.Table+position/device.PageSize]][position%device.PageSize]
	}
	written, rows := map[*slot]bool{}, b.Rows
	for _, row := range rows {
		var before sampling.Key
		if row.Position > 0 {
			before = at(row, row.Position-1).prefix
		}
		if own := at(row, row.Position); written[own] {
			s.t.Fatal("two rows write one slot")
		} else {
			*own, written[own] = slot{before.Child(int(row.Token)), s.weights}, true
		}
	}
	for _, c := range b.StateCopies {
		s.after[c.To] = s.after[c.From]
	}
	owned := map[int32]bool{}
	for _, run := range b.Runs {
		first := rows[run.First]
		if owned[run.To] || first.Position > 0 && s.after[run.From] != *at(first, first.Position-1) {
			s.t.Fatalf("%+v has another's state, or one of another prefix", run)
		}
		owned[run.To] = true
		if run.Kept > 0 {
			s.after[run.To] = *at(first, first.Position+run.Kept-1)
		}
	}
	for _, seq := range s.scheduled {
		var want sampling.Key
		for position := int32(0); seq.rows > 0 && position <= rows[seq.rows-1].Position; position++ {
			want = want.Child(int(seq.tokens()[position]))
			if *at(rows[0], position) != (slot{want, s.weights}) {
				s.t.Fatalf("position %d has another prefix, or older weights", position)
			}
		}
		rows = rows[seq.rows:]
	}
	var results []device.SampleResult
	for _, p := range b.SampleRequests {
		noise := at(b.Rows[p.Row], b.Rows[p.Row].Position).prefix.Uniform(int(p.Uniform * 1e9))
		if p.Given < 0 {
			p.Given = int32(math.Pow(noise, 8) * testmodel.Tokens) // so that branches often agree
		}
		results = append(results, device.SampleResult{Token: p.Given, Logprob: -float32(p.Given)})
	}
	s.Advance(s.process(results))
	s.deliver()
}

func (s *simulation) deliver() {
	s.running = slices.DeleteFunc(s.running, (*request).ended)
	if len(s.running) == 0 && (s.cache.InUse()+s.cache.StatesInUse() != 0 || s.requests != 0 || len(s.groups) != 0) {
		s.t.Fatalf("with no request, %d pages and %d trees are held", s.cache.InUse(), len(s.groups))
	}
}

func (s *simulation) finish() (steps int) {
	for ; len(s.running) > 0; steps++ {
		s.step()
		if steps > 200_000 {
			s.t.Fatal("the work does not end")
		}
	}
	return steps
}

func treesOf(req *request) map[int]Rollout {
	trees := map[int]Rollout{}
	for _, e := range *req.trees {
		if e.Rollout != nil {
			trees[e.Index] = *e.Rollout
		}
	}
	return trees
}

func TestSimulatedArrivalsCancelsUpdatesAndPressure(t *testing.T) {
	var preemptions, finished int64
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 9))
		states := 0
		if seed >= 40 {
			states = 1 + random.IntN(12)
		}
		s := newSimulation(t, 5+random.IntN(30), states, 1+random.IntN(24), 1+random.IntN(80))
		var requests []RolloutRequest
		var added []*request
		for range 400 {
			switch n := random.IntN(400); {
			case n < 12:
				r := anyGrowth(random, randomRollout(random, 1+random.IntN(70)))
				for len(requests) > 0 && random.IntN(2) == 0 { // more trees, on prompts that the cache may have
					r.Prompts = append(r.Prompts, requests[random.IntN(len(requests))].Prompts[0])
				}
				requests, added = append(requests, r), append(added, s.add(r))
			case n < 15 && len(s.running) > 0:
				s.running[random.IntN(len(s.running))].fail(context.Canceled)
				s.DropEnded()
			case n == 15:
				s.Abort()
				s.deliver()
			case n == 16:
				s.finish()
				fallthrough
			case n < 20:
				s.weights++
				s.ForgetPrefixes()
			}
			s.step()
		}
		s.finish()
		preemptions += s.stats.Preemptions
		for i, req := range added {
			err := req.end
			if errors.Is(err, context.Canceled) || errors.Is(err, ErrAborted) {
				continue
			}
			alone := newSimulation(t, 400, 0, 400, 400)
			own := alone.add(requests[i])
			alone.finish()
			same(t, fmt.Sprint("request ", i, " of seed ", seed), treesOf(req), treesOf(own))
			same(t, "its end", err, io.EOF)
			finished++
		}
	}
	if preemptions < 100 || finished < 100 {
		t.Errorf("only %d preemptions and %d finished requests were tried", preemptions, finished)
	}
}

func TestAHugeRequestDoesNotStarveASmallOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	wide := randomRollout(random, 20)
	many := randomRollout(random, 20)
	small := randomRollout(random, 20)
	wide.Tree.MaxWidth = 2000
	wide.Tree.FixedStepWidth = 2000
	many.Prompts = slices.Repeat(many.Prompts, 500)
	alone := newSimulation(t, 24, 0, 16, 64)
	alone.add(small)
	steps := alone.finish()
	for _, huge := range []RolloutRequest{wide, many} {
		s := newSimulation(t, 24, 0, 16, 64)
		s.add(huge)
		for range 100 {
			s.step()
		}
		req := s.add(small)
		for range 4 * steps {
			s.step()
		}
		if end := req.end; !errors.Is(end, io.EOF) || len(s.running) != 1 {
			t.Errorf("after four times its own steps the small request has the end %v, and %d requests run",
				end, len(s.running))
		}
	}
}

func TestARequestsShareFollowsItsTokens(t *testing.T) {
	request := func(prompts, answers, tokens int) RolloutRequest {
		r := RolloutRequest{Tree: tree.Plain(answers, tokens), Sampling: sampling.DefaultParams()}
		r.Sampling.Seed, r.Sampling.IgnoreEOS = new(int64(1)), true
		for i := range prompts {
			r.Prompts = append(r.Prompts, []int32{int32(i % 200), int32(i / 200)})
		}
		return r
	}
	const prompts, answers, tokens = 32, 16, 100
	for _, small := range []RolloutRequest{request(1, 1000, 1), request(1000, 1, 1)} {
		s := newSimulation(t, 2000, 0, 64, 64)
		s.add(request(prompts, answers, tokens))
		for range 10 {
			s.step()
		}
		for req := s.add(small); req.end == nil; {
			s.step()
		}
		if done := s.stats.GeneratedTokens - 1000; done > prompts*answers*tokens/4 {
			t.Errorf("%d prompts of %d answers waited for %d tokens", len(small.Prompts), small.Tree.MaxWidth, done)
		}
	}
}

func TestAnswersThatWaitForAStateKeepTheirPrompts(t *testing.T) {
	const prompt, answers, tokens = 200, 12, 20
	r := RolloutRequest{Tree: tree.Plain(answers, tokens), Sampling: seeded(1)}
	r.Prompts = [][]int32{randomIDs(rand.New(rand.NewPCG(1, 1)), prompt)}
	s, rows := newSimulation(t, 100, 6, 64, 64), 0
	for s.add(r); len(s.running) > 0; rows += len(s.batch.Rows) {
		s.step()
	}
	if rows > 2*prompt+answers*tokens { // the first sequence must move, so it may take a sibling's state
		t.Errorf("they took %d rows", rows)
	}
}
