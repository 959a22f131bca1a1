package bench

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"treepo/engine"
	"treepo/internal/learner"
	"treepo/internal/policy"
)

// An update is forward, backward, clipping and AdamW, on eight trajectories.
const (
	trajectories   = 8
	updatePrompt   = 64
	segmentTokens  = 48
	segments       = 4
	updateResponse = segments * segmentTokens
	updateTokens   = trajectories * (updatePrompt + updateResponse)

	flat   = "update, nothing shared"
	packed = "update, as one tree"
)

//go:embed pytorch_update.py
var pytorchUpdate string

func (b *bench) update(ctx context.Context) error {
	l, err := learner.New(ctx, b.engine, learner.Options{MicroBatchTokens: updateTokens, LongestPath: updatePrompt + updateResponse})
	if err != nil {
		return err
	}
	tree, apart := b.trees()
	ours := &contestant{setting: "treepo", run: func(ctx context.Context) (r rates, err error) {
		r = rates{}
		if r[flat], err = updateRate(ctx, l, apart); err == nil {
			r[packed], err = updateRate(ctx, l, []learner.Tree{tree})
		}
		return r, err
	}}
	if _, err := updateRate(ctx, l, apart); err != nil { // it touches the memory that the rounds use
		return err
	}
	memory := map[string]engine.Bytes{}
	peers, err := b.pytorchSettings(ctx, memory)
	if err != nil {
		return err
	}
	if peers, err = b.race(ctx, ours, peers); err != nil {
		return err
	}
	b.table([]string{flat, packed}, ours, "PyTorch", peers)
	fmt.Fprintf(b.report, "Tree packing makes the update %.2f times as fast. Peak resident memory: %s", ours.median(packed)/ours.median(flat), peakMemory())
	if len(peers) > 0 {
		fmt.Fprintf(b.report, "; PyTorch's at that setting: %v", memory[best(peers, flat).setting])
	}
	fmt.Fprintln(b.report, ".")
	return nil
}

// trees returns a tree that doubles at each depth until it has its width, and as many
// trajectories that share nothing.
func (b *bench) trees() (tree learner.Tree, apart []learner.Tree) {
	tree.Prompt = b.tokens(updatePrompt)
	parents := []int{-1}
	for range segments {
		var level []int
		for _, parent := range parents {
			for range min(2, trajectories/len(parents)) {
				level = append(level, len(tree.Nodes))
				tree.Nodes = append(tree.Nodes, learner.Node{Parent: parent, Tokens: b.tokens(segmentTokens)})
			}
		}
		parents = level
	}
	for range trajectories {
		apart = append(apart, learner.Tree{Prompt: b.tokens(updatePrompt), Nodes: []learner.Node{{Parent: -1, Tokens: b.tokens(updateResponse)}}})
	}
	return tree, apart
}

func updateRate(ctx context.Context, l *learner.Learner, trees []learner.Tree) (float64, error) {
	start := time.Now()
	err := l.Update(ctx, func(u *learner.Update) error {
		if err := u.Backward(trees, 1, func(learner.Token) (float64, float64) { return -1.0 / (trajectories * updateResponse), 0 }); err != nil {
			return err
		}
		_, err := u.Step(learner.AdamW{Rate: 1e-6, Beta1: 0.9, Beta2: 0.999, WeightDecay: 0.01, Clip: 1})
		return err
	})
	return updateTokens / time.Since(start).Seconds(), err
}

// pytorchSettings returns no contestant unless there is a Python. Each notes its peak in memory.
func (b *bench) pytorchSettings(ctx context.Context, memory map[string]engine.Bytes) (peers []*contestant, err error) {
	if b.Python == "" {
		return nil, nil
	}
	args := []string{"-c", pytorchUpdate}
	err = b.engine.Lend(ctx, func(p *policy.Policy) error {
		args = append(args, p.Dir)
		return nil
	})
	for _, n := range []int{b.engine.Info().Threads, trajectories, updatePrompt, updateResponse} {
		args = append(args, strconv.Itoa(n))
	}
	for _, s := range []struct {
		dtype      string
		microBatch int
	}{{"float32", 2}, {"float32", 4}, {"float32", 8}, {"autocast", 4}, {"bfloat16", 4}} {
		setting := fmt.Sprintf("%s, micro-batches of %d", s.dtype, s.microBatch)
		peers = append(peers, &contestant{setting: setting, run: func(ctx context.Context) (rates, error) {
			out, err := runPeer(ctx, b.Python, append(slices.Clip(args), s.dtype, strconv.Itoa(s.microBatch))...)
			if err != nil {
				return nil, err
			}
			var result struct{ Seconds, Memory float64 }
			err = json.Unmarshal(out, &result)
			memory[setting] = engine.Bytes(result.Memory)
			// PyTorch has no trees: the same trajectories cost it the same.
			return rates{flat: updateTokens / result.Seconds, packed: updateTokens / result.Seconds}, err
		}})
	}
	return peers, err
}
