package tree

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"treepo/sampling"
)

// loop is the shortest text that repeats.
const loop = "zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz"

// A token is what the tests' models say at a position.
type token struct {
	text    string
	logprob float32
	end     FinishReason
}

// A driver stands in for the engine: it asks a model for each token of a branch,
// and writes the tag when the grower says so.
type driver struct {
	*Grower
	tag    []string
	model  func(b Branch, position int) token
	rounds [][]Branch
	forced map[int]bool // by node id
}

// newDriver takes each word of the tag for a token.
func newDriver(t *testing.T, o Options, seed int64, model func(Branch, int) token) *driver {
	t.Helper()
	tag := strings.SplitAfter(o.AnswerStartTag, " ")
	if tag[len(tag)-1] == "" {
		tag = tag[:len(tag)-1]
	}
	resolved, err := o.Resolve(1000, len(tag))
	if err != nil {
		t.Fatal(err)
	}
	return &driver{
		Grower: New(resolved, len(tag), sampling.RootKey(seed, []int32{1})), tag: tag, model: model,
		forced: map[int]bool{},
	}
}

func (g *driver) generate(b Branch) Segment {
	var s Segment
	forced := g.forced[b.Parent]
	for position := b.Start; position < b.End && s.End == ""; position++ {
		if position == g.ForceAt() {
			forced = g.Force(b.ID, s.Text)
		}
		next, mask := g.model(b, position), int32(1)
		if i := position - g.ForceAt(); forced && i < len(g.tag) {
			next, mask = token{text: g.tag[i], logprob: -99}, 0
		}
		s.TokenIDs = append(s.TokenIDs, int32(b.ID*1000+position))
		s.Logprobs, s.Entropy = append(s.Logprobs, next.logprob), append(s.Entropy, -next.logprob)
		s.Mask, s.Text, s.End = append(s.Mask, mask), s.Text+next.text, next.end
	}
	g.forced[b.ID] = forced
	return s
}

// run grows the whole tree. Each round comes back shuffled, unless arrival is nil.
func (g *driver) run(arrival *rand.Rand) Tree {
	for round := g.Start(); len(round) > 0; {
		g.rounds = append(g.rounds, round)
		waiting := append([]Branch(nil), round...)
		if arrival != nil {
			arrival.Shuffle(len(waiting), func(i, j int) { waiting[i], waiting[j] = waiting[j], waiting[i] })
		}
		for i, b := range waiting {
			if g.Done() {
				panic("the tree is done before its last branch")
			}
			round = g.Finish(b.ID, g.generate(b))
			if round != nil && i < len(waiting)-1 {
				panic("a round was planned before the last one was back")
			}
		}
	}
	if !g.Done() {
		panic("the tree has no next round, and is not done")
	}
	return g.Tree()
}

// scripted returns a model that says the given words in each node, and "." once
// they run out. EOS and STOP end a path, LOOP repeats, and a word that ends in ? is unlikely.
func scripted(nodes map[int]string) func(Branch, int) token {
	return func(b Branch, position int) token {
		word := "."
		if words := strings.Fields(nodes[b.ID]); position-b.Start < len(words) {
			word = words[position-b.Start]
		}
		switch {
		case word == "EOS":
			return token{logprob: -1, end: EOS}
		case word == "STOP":
			return token{logprob: -1, end: Stop}
		case word == "LOOP":
			return token{text: loop, logprob: -1}
		case strings.HasSuffix(word, "?"):
			return token{text: word + " ", logprob: -3}
		}
		return token{text: word + " ", logprob: -1}
	}
}

func drawn(t *testing.T, tree Tree, o DrawOptions) string {
	t.Helper()
	var out strings.Builder
	if err := tree.Draw(&out, o); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func panicOf(f func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	f()
	return ""
}
