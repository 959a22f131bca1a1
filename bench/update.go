package bench

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/cpu"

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
	treeTokens     = updatePrompt + (2+4+8+8)*segmentTokens

	flat   = "update, nothing shared"
	packed = "update, as one tree"
)

//go:embed pytorch_update.py
var pytorchUpdate string

func (b *bench) update(ctx context.Context) error {
	microBatch := updateTokens
	if !b.engine.Info().OnGPU { // where a larger one only takes more memory
		microBatch = treeTokens
	}
	l, err := learner.New(ctx, b.engine, learner.Options{
		MicroBatchTokens: b.Scale * microBatch, LongestPath: b.Scale * (updatePrompt + updateResponse), Recompute: b.Recompute, Offload: b.OptimizerOffload,
	})
	if err != nil {
		return err
	}
	tree, apart := b.trees()
	ours := &contestant{setting: "treepo", run: func(ctx context.Context) (r rates, err error) {
		r = rates{}
		if r[flat], err = b.updateRate(ctx, l, apart); err == nil {
			r[packed], err = b.updateRate(ctx, l, []learner.Tree{tree})
		}
		return r, err
	}}
	if _, err := b.updateRate(ctx, l, apart); err != nil { // it touches the memory that the rounds use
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
	fmt.Fprintf(b.report, "Tree packing makes the update %.2f times as fast.", ours.median(packed)/ours.median(flat))
	if b.engine.Info().OnGPU {
		fmt.Fprintln(b.report)
		return nil
	}
	fmt.Fprintf(b.report, " Peak resident memory: %s", peakMemory())
	if len(peers) > 0 {
		fmt.Fprintf(b.report, "; PyTorch's at that setting: %v", memory[best(peers, flat).setting])
	}
	fmt.Fprintln(b.report, ".")
	return nil
}

// trees returns a tree that doubles at each depth until it has its width, and as many
// trajectories that share nothing.
func (b *bench) trees() (tree learner.Tree, apart []learner.Tree) {
	tree.Prompt = b.tokens(b.Scale * updatePrompt)
	parents := []int{-1}
	for range segments {
		var level []int
		for _, parent := range parents {
			for range min(2, trajectories/len(parents)) {
				level = append(level, len(tree.Nodes))
				tree.Nodes = append(tree.Nodes, learner.Node{Parent: parent, Tokens: b.tokens(b.Scale * segmentTokens)})
			}
		}
		parents = level
	}
	for range trajectories {
		apart = append(apart, learner.Tree{Prompt: b.tokens(b.Scale * updatePrompt), Nodes: []learner.Node{{Parent: -1, Tokens: b.tokens(b.Scale * updateResponse)}}})
	}
	return tree, apart
}

func (b *bench) updateRate(ctx context.Context, l *learner.Learner, trees []learner.Tree) (float64, error) {
	start := time.Now()
	err := l.Update(ctx, func(u *learner.Update) error {
		if err := u.Backward(trees, 1, func(learner.Token) (float64, float64) { return -1.0 / (trajectories * updateResponse), 0 }); err != nil {
			return err
		}
		_, err := u.Step(learner.AdamW{Rate: 1e-6, Beta1: 0.9, Beta2: 0.999, WeightDecay: 0.01, Clip: 1})
		return err
	})
	return float64(b.Scale*updateTokens) / time.Since(start).Seconds(), err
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
	for _, n := range []int{b.engine.Info().Threads, trajectories, b.Scale * updatePrompt, b.Scale * updateResponse} {
		args = append(args, strconv.Itoa(n))
	}
	type pytorch struct {
		dtype      string
		microBatch int
	}
	place, settings := "cpu", []pytorch{{"float32", 2}, {"float32", 4}, {"float32", 8}}
	if cpu.X86.HasAVX512F || runtime.GOARCH != "amd64" { // with only AVX2, PyTorch has no fast product in bf16
		settings = append(settings, pytorch{"autocast", 4}, pytorch{"bfloat16", 4})
	}
	if info := b.engine.Info(); info.OnGPU {
		place, settings = strings.Fields(info.Device)[0], []pytorch{{"autocast", 8}, {"bfloat16", 8}}
	}
	for _, s := range settings {
		setting := fmt.Sprintf("%s, micro-batches of %d", s.dtype, s.microBatch)
		peers = append(peers, &contestant{setting: setting, run: func(ctx context.Context) (rates, error) {
			out, err := runPeer(ctx, b.Python, append(slices.Clip(args), s.dtype, strconv.Itoa(s.microBatch), place, strconv.FormatBool(b.Recompute))...)
			if err != nil {
				return nil, err
			}
			var result struct{ Seconds, Memory float64 }
			err = json.Unmarshal(out, &result)
			memory[setting] = engine.Bytes(result.Memory)
			rate := float64(b.Scale*updateTokens) / result.Seconds
			// PyTorch has no trees: the same trajectories cost it the same.
			return rates{flat: rate, packed: rate}, err
		}})
	}
	return peers, err
}
