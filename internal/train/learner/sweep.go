package learner

import (
	"context"
	"math"

	"treepo/internal/device"
	"treepo/internal/sys/collective"
	"treepo/sampling"
)

// A sweep is one pass over some trees. Their split into micro-batches depends only on their shapes and the options. In
// each round every rank takes one micro-batch, so micro-batch i runs on rank i % Size.
type sweep struct {
	*Learner
	trees       []Tree         // the caller's, with equal prefixes merged
	origins     [][][]position // by tree and node; see [prefixTree]
	temperature float64
	batches     [][]piece
	figures     []float32 // of this rank's tokens so far: a log-prob or a value, and an entropy
}

func (l *Learner) newSweep(trees []Tree, temperature float64) (*sweep, error) {
	s := &sweep{Learner: l, temperature: temperature}
	known := l.runner.Tokenizer.Has
	if l.config.Scalar { // it may have a tokenizer of its own
		known = func(id int32) bool { return id >= 0 && int(id) < l.config.Vocabulary }
	}
	for index, t := range trees {
		merged, err := mergePrefixes(index, t)
		if err != nil {
			return nil, err
		}
		s.trees, s.origins = append(s.trees, merged.Tree), append(s.origins, merged.origins)
		err = sampling.CheckIDs("prompt", t.Prompt, known)
		for i := 0; err == nil && i < len(t.Nodes); i++ {
			err = sampling.CheckIDs("response", t.Nodes[i].Tokens, known)
		}
		if err != nil {
			return nil, err
		}
	}
	var err error
	s.batches, err = plan(s.trees, l.limit)
	return s, err
}

// expand calls each with every token of the caller's trees that a merged token stands for.
func (s *sweep) expand(merged Token, each func(Token)) {
	t := merged
	for _, origin := range s.origins[merged.Tree][merged.Node] {
		t.Node, t.Index = origin.node, origin.index+merged.Index
		each(t)
	}
}

// eachRound gives run this rank's micro-batch, or nil if it has none, and the number of ranks that have one.
func (s *sweep) eachRound(ctx context.Context, run func(batch *device.Batch, ranks int) error) error {
	for first := 0; first < len(s.batches); first += s.group.Size {
		if err := ctx.Err(); err != nil {
			return err
		}
		var batch *device.Batch
		if own := first + s.group.Rank; own < len(s.batches) {
			batch = s.packer.pack(s.trees, s.batches[own], s.temperature)
			for i := 0; s.config.Scalar && i < len(batch.SampleRequests); i++ {
				batch.SampleRequests[i].Mask = nil // it is over the actor's vocabulary
			}
		}
		if err := run(batch, min(s.group.Size, len(s.batches)-first)); err != nil {
			return err
		}
	}
	return nil
}

// record keeps the result of the packed batch's next sample request, and returns its token.
func (s *sweep) record(request int, d *device.SampleResult) Token {
	figure, entropy := d.Logprob, d.Entropy
	if d.Fault != device.NoFault {
		figure, entropy = float32(math.NaN()), float32(math.NaN())
	}
	s.figures = append(s.figures, figure, entropy)
	return s.with(s.packer.tokens[request], figure, entropy)
}

func (s *sweep) with(t Token, figure, entropy float32) Token {
	if s.config.Scalar {
		t.Value = figure
	} else {
		t.Logprob, t.Entropy = figure, entropy
	}
	return t
}

// eachToken calls each for the tokens of all ranks, in the order of the micro-batches.
func (s *sweep) eachToken(each func(Token)) error {
	all, err := s.group.AllGatherBytes(collective.OnHost(s.figures).Host)
	if err != nil {
		return err
	}
	for i, pieces := range s.batches {
		figures, used := collective.Values[float32](collective.OnHost(all[i%len(all)])), 0
		for _, p := range pieces {
			for _, id := range p.nodes {
				for at := range s.trees[p.tree].Nodes[id].Tokens {
					s.expand(s.with(Token{Tree: p.tree, Node: id, Index: at}, figures[used], figures[used+1]), each)
					used += 2
				}
			}
		}
		all[i%len(all)] = all[i%len(all)][4*used:]
	}
	return nil
}
