package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"treepo/internal/text/toolcall"
	"treepo/sampling"
	"treepo/tree"
)

// A Model is the policy, and how its ids are made and read. It is used from many goroutines at once.
type Model interface {
	// Sample returns the tree of one turn after a prompt.
	Sample(ctx context.Context, prompt []int32, shape tree.Options, seed int64) (tree.Tree, error)
	// ReadCalls returns the tool calls in a turn, which follows the ids of before.
	ReadCalls(before, turn []int32, end tree.FinishReason) []toolcall.Call
	// Continuation returns the ids between a turn that ends in last and the next. chat has the messages from the
	// prompt's end to that turn, and results those that answer it.
	Continuation(last int32, chat, results []json.RawMessage) ([]int32, error)
	// Spell returns the text that each id completes.
	Spell(ids []int32) []string
}

// A Loop is verl's tool agent, as a tree.
type Loop struct {
	Model Model
	Tools []Tool

	MaxAssistantTurns, MaxUserTurns int // 0 is no limit
	MaxParallelCalls                int // further calls of a turn are dropped
	MaxResultLength                 int // in characters
	TruncateSide                    string

	// Share lets paths with identical tokens share one execution of a call. Without it, each path runs its own.
	Share bool
}

// An Outcome is what one trajectory did besides its tokens.
type Outcome struct {
	NumTurns                     int // the model's, the tools', and the prompt
	ToolRewards                  []float64
	SamplingSeconds, ToolSeconds float64
	Lost                         error // the failure that ended it early; or nil
}

// Counts are what a tree's tools did. A call that paths share counts once.
type Counts struct {
	Calls, Replayed, Failed, TimedOut, Truncated, Dropped int
}

// Add adds other counts.
func (c *Counts) Add(other Counts) {
	*c = Counts{
		c.Calls + other.Calls, c.Replayed + other.Replayed, c.Failed + other.Failed, c.TimedOut + other.TimedOut,
		c.Truncated + other.Truncated, c.Dropped + other.Dropped,
	}
}

// Episodes are the tree of one prompt. What the model did not sample has the mask 0, and the log-prob 0.
type Episodes struct {
	tree.Tree
	Outcomes []Outcome // one for each trajectory
	Excluded []error   // one for each path that is not in the tree, since an [ErrUnavailable] ended it
	Counts
}

// A growth is one tree in the making.
type growth struct {
	*Loop
	prompt []int32
	shape  tree.Options
	task   Task

	mu     sync.Mutex
	grower *tree.Grower
	next   []tree.Branch
	ended  map[int]path       // by branch
	rounds map[string]*answer // by the tokens before them, if paths share
	counts Counts
}

// A path is an episode so far. A copy shares its lists, so it only ever appends to clipped ones.
type path struct {
	tree.Segment
	Outcome
	answers   []*answer // of the tools, to each turn
	exchanges *exchange
	sessions  sessions
}

// An answer is what the tools made of one turn's calls.
type answer struct {
	ready     chan struct{} // closed once the rest is set
	ids       []int32
	end       int               // the position after them
	messages  []json.RawMessage // the turn, and then its results
	rewards   []float64
	exchanges *exchange
	done      bool
	lost, err error // the first ends the path, and the second the tree
}

// Grow returns the episodes of a prompt, by the resolved options of their tree.
// The same task gives the same tree, in whatever order the tools answer.
func (l *Loop) Grow(ctx context.Context, prompt []int32, t Task, shape tree.Options) (Episodes, error) {
	if shape.IsTreePO() || shape.NeedsRewards() {
		return Episodes{}, fmt.Errorf("the growth rule %s does not work with tools; "+
			"use independent, split, entropy, tree_grpo or arpo", cmp.Or(shape.Growth, tree.TreePO))
	}
	g := &growth{
		Loop: l, prompt: prompt, shape: shape, task: t,
		grower: tree.New(shape, 0, sampling.RootKey(t.Seed, prompt)),
		ended:  map[int]path{}, rounds: map[string]*answer{},
	}
	for g.next = g.grower.Start(); g.next != nil; {
		if err := g.growRound(ctx, g.next); err != nil {
			return Episodes{}, err
		}
	}
	if err := g.grower.Err(); err != nil {
		return Episodes{}, err
	}
	e := Episodes{Counts: g.counts}
	var kept []tree.Segment
	for id := range len(g.ended) {
		if p := g.ended[id]; errors.Is(p.Lost, ErrUnavailable) {
			e.Excluded = append(e.Excluded, p.Lost)
		} else {
			kept, e.Outcomes = append(kept, p.Segment), append(e.Outcomes, p.Outcome)
		}
	}
	e.Tree = tree.Join(kept)
	return e, nil
}

func (g *growth) count(more Counts) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.counts.Add(more)
}

func (g *growth) growRound(ctx context.Context, round []tree.Branch) error {
	all, ctx := errgroup.WithContext(ctx)
	for len(round) > 0 {
		first, n := round[0], 1
		for n < len(round) && round[n].Parent == first.Parent && round[n].Start == first.Start &&
			round[n].Split == first.Split {
			n++
		}
		g.mu.Lock()
		p, rows := g.ended[first.Parent].prefix(first.Start), round[:n]
		g.mu.Unlock()
		all.Go(func() error { return g.takeTurn(ctx, p, rows) })
		round = round[n:]
	}
	return all.Wait()
}

// prefix returns the path as it was before a position.
func (p path) prefix(n int) path {
	q := path{sessions: sessions{}}
	q.TokenIDs, q.Mask, q.Logprobs, q.Entropy = p.TokenIDs[:n], p.Mask[:n], p.Logprobs[:n], p.Entropy[:n]
	if p.SumPiSquared != nil {
		q.SumPiSquared = p.SumPiSquared[:n]
	}
	for _, a := range p.answers {
		if a.end <= n {
			q.take(a)
		}
	}
	return q
}

func (p *path) take(a *answer) {
	p.answers, p.exchanges = append(slices.Clip(p.answers), a), a.exchanges
	p.ToolRewards = slices.Concat(p.ToolRewards, a.rewards)
}

func (p *path) extend(n tree.Node) {
	p.TokenIDs, p.Mask = slices.Concat(p.TokenIDs, n.TokenIDs), slices.Concat(p.Mask, n.ResponseMask)
	p.Logprobs, p.Entropy = slices.Concat(p.Logprobs, n.Logprobs), slices.Concat(p.Entropy, n.Entropy)
	p.SumPiSquared = slices.Concat(p.SumPiSquared, n.SumPiSquared)
}

// takeTurn samples the model's next turn for rows that have one path, and follows each turn that they draw.
func (g *growth) takeTurn(ctx context.Context, p path, rows []tree.Branch) error {
	shape, began := tree.Plain(len(rows), g.shape.Budget()-len(p.TokenIDs)), time.Now()
	shape.EntropyTopK = g.shape.EntropyTopK
	if g.Share && rows[0].Split {
		shape.Growth = tree.Split
	} else if g.Share {
		shape.Growth = tree.Independent
	}
	seed := rows[0].Key.Child(len(p.TokenIDs)).Seed()
	turns, err := g.Model.Sample(ctx, slices.Concat(g.prompt, p.TokenIDs), shape, seed)
	if err != nil {
		p.sessions.close()
		return err
	}
	p.SamplingSeconds += time.Since(began).Seconds()
	byLeaf := map[int][]tree.Branch{}
	for i, t := range turns.Trajectories {
		leaf := t.NodeIDs[len(t.NodeIDs)-1]
		byLeaf[leaf] = append(byLeaf[leaf], rows[i])
	}
	all, ctx := errgroup.WithContext(ctx)
	for i, t := range turns.Trajectories {
		same := byLeaf[t.NodeIDs[len(t.NodeIDs)-1]]
		if same[0] != rows[i] {
			continue
		}
		q := p
		p.sessions = sessions{} // the first turn inherits them
		for _, id := range t.NodeIDs {
			q.extend(turns.Nodes[id])
		}
		q.End = t.FinishReason
		all.Go(func() error { return g.afterTurn(ctx, q, same) })
	}
	return all.Wait()
}

// afterTurn runs the calls of a path's last turn, and goes on unless the episode is over.
func (g *growth) afterTurn(ctx context.Context, p path, rows []tree.Branch) error {
	defer p.sessions.close()
	start, rounds := 0, len(p.answers)
	if rounds > 0 {
		start = p.answers[rounds-1].end
	}
	p.NumTurns = 2*rounds + 2
	calls := g.Model.ReadCalls(slices.Concat(g.prompt, p.TokenIDs[:start]), p.TokenIDs[start:], p.End)
	if len(calls) == 0 || len(p.TokenIDs) == g.shape.Budget() || rounds+1 == g.MaxAssistantTurns ||
		rounds > 0 && rounds == g.MaxUserTurns {
		g.finish(p, rows)
		return nil
	}
	began := time.Now()
	a := g.runTools(ctx, &p, calls)
	p.ToolSeconds += time.Since(began).Seconds()
	p.take(a)
	p.Lost = a.lost
	switch {
	case a.err != nil:
		return a.err
	case a.lost != nil || a.done:
	case a.end >= g.shape.Budget():
		p.End = tree.Length
	default:
		n := tree.Node{TokenIDs: a.ids, ResponseMask: make([]int32, len(a.ids))}
		n.Logprobs, n.Entropy = make([]float32, len(a.ids)), make([]float32, len(a.ids))
		if p.SumPiSquared != nil {
			n.SumPiSquared = n.Logprobs
		}
		p.extend(n)
		return g.takeTurn(ctx, p, rows)
	}
	g.finish(p, rows)
	return nil
}

// runTools executes a turn's tool calls. Under Share, paths with identical tokens share one execution.
func (g *growth) runTools(ctx context.Context, p *path, calls []toolcall.Call) *answer {
	own := &answer{ready: make(chan struct{})}
	a := own
	if g.Share {
		key := fmt.Sprint(p.TokenIDs)
		g.mu.Lock()
		a = cmp.Or(g.rounds[key], own)
		g.rounds[key] = a
		g.mu.Unlock()
	}
	if a == own {
		g.run(ctx, p, calls, a)
		close(a.ready)
	} else {
		// This path's sessions will not see these calls, and the path that runs them may need their connections.
		p.sessions.close()
	}
	<-a.ready
	return a
}

func (g *growth) run(ctx context.Context, p *path, calls []toolcall.Call, a *answer) {
	kept := calls[:min(len(calls), g.MaxParallelCalls)]
	counts := Counts{Dropped: len(calls) - len(kept)}
	defer func() { g.count(counts) }()
	var results []json.RawMessage
	a.end = g.shape.Budget() // so that no fork takes an answer that is not whole
	for _, c := range kept {
		counts.Calls++
		r, err := g.call(ctx, p, c)
		switch {
		case err != nil && ctx.Err() != nil, errors.Is(err, ErrReplay):
			a.err = err
			return
		case errors.Is(err, ErrTimeLimit):
			counts.TimedOut++
		}
		if err != nil || r.Failed {
			counts.Failed++
		}
		if err != nil {
			a.lost = err
			return
		}
		text, cut := truncate(r.Text, g.MaxResultLength, g.TruncateSide)
		if cut {
			counts.Truncated++
		}
		results = append(results, resultMessage(text))
		a.rewards, a.done = append(a.rewards, r.Reward), r.Done
		if a.done {
			return
		}
	}
	var chat []json.RawMessage
	for _, earlier := range p.answers {
		chat = append(chat, earlier.messages...)
	}
	turn := turnMessage(kept)
	a.messages = slices.Insert(slices.Clone(results), 0, turn)
	a.ids, a.err = g.Model.Continuation(p.TokenIDs[len(p.TokenIDs)-1], append(chat, turn), results)
	a.end, a.exchanges = len(p.TokenIDs)+len(a.ids), p.exchanges
}

// finish hands the grower what each row has added to the path that it forked from.
func (g *growth) finish(p path, rows []tree.Branch) {
	from := rows[0].Start
	own := tree.Segment{
		TokenIDs: p.TokenIDs[from:], Mask: p.Mask[from:], Logprobs: p.Logprobs[from:], Entropy: p.Entropy[from:],
		End: p.End,
	}
	if p.SumPiSquared != nil {
		own.SumPiSquared = p.SumPiSquared[from:]
	}
	pieces := g.Model.Spell(p.TokenIDs)
	p.SetText(pieces)
	own.SetText(pieces[from:])
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range rows {
		g.ended[b.ID] = p
		g.next = g.grower.Finish(b.ID, own)
	}
}
