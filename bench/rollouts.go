package bench

import (
	"context"
	"fmt"
	"time"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/sampling"
	"treepo/tree"
)

// A tree doubles at each depth until it has its width.
const (
	width        = 16
	depth        = 6
	plainAnswers = 8
)

func treeWidths() (widths []int, nodes int) {
	for d := range depth {
		widths = append(widths, min(width, 2<<d))
		nodes += widths[d]
	}
	return widths, nodes
}

// treeOptions returns TreePO's options with no forced answer. With whole, no path ends before its last segment.
func treeOptions(segment int, whole bool) tree.Options {
	o := tree.DefaultOptions()
	o.MaxWidth = width
	o.MaxDepth = depth
	o.MaxTokenPerStep = segment
	o.ForceAnswerRemainingToken = 0
	if whole {
		o.AnswerDetector, o.RepetitionESPolicy = "none", "disabled"
	}
	return o
}

// grow times a rollout, and counts its tokens.
func (b *bench) grow(
	ctx context.Context, e *engine.Engine, prompts [][]int32, o tree.Options, params sampling.Params,
) (t measurement, generated, trajectory int, err error) {
	start := time.Now()
	trees, err := e.Rollout(ctx, engine.RolloutRequest{Prompts: prompts, Tree: o, Sampling: params})
	t.Seconds = time.Since(start).Seconds()
	for _, r := range trees {
		own, all := r.Tokens()
		generated, trajectory = generated+own, trajectory+all
	}
	return t, generated, trajectory, err
}

// rollout returns a workload in which each prompt's tree has widths[d] paths in its d-th segment.
func (b *bench) rollout(name string, o tree.Options, prompts int, widths []int, segment int) workload {
	tokens, flops := 0, b.reading(0, promptTokens-1)
	for d, paths := range widths {
		tokens += prompts * paths * segment
		flops += float64(paths) * b.generating(promptTokens-1+d*segment, segment)
	}
	return workload{
		name: fmt.Sprintf("%s, %d x %d x %d", name, prompts, o.MaxWidth, len(widths)*segment),
		unit: "trajectories", amount: float64(prompts * o.MaxWidth), flops: float64(prompts) * flops,
		ours: func(ctx context.Context, e *engine.Engine) (measurement, error) {
			t, generated, _, err := b.grow(ctx, e, b.prompts(prompts, promptTokens), o, endless())
			if err == nil && generated != tokens {
				err = fmt.Errorf("it generated %d tokens, and the peers are asked for %d", generated, tokens)
			}
			return t, err
		},
		peerRequest: func(short bool) peerRequest {
			r := peerRequest{
				Kind: growKind, Prompts: b.prompts(prompts, promptTokens), Widths: widths, Segment: segment,
			}
			if short { // most of the work is at the full width
				r.Widths, r.Segment, r.Warm = []int{o.MaxWidth}, 2, true
			}
			return r
		},
	}
}

func (b *bench) plain(name string, prompts, answers, tokens int) workload {
	return b.rollout(name, tree.Plain(answers, tokens), prompts, []int{answers}, tokens)
}

func (b *bench) longAnswers(ctx context.Context) error {
	_, err := b.race(ctx, b.plain("long answers", max(1, b.Prompts/2), width, 32*b.Segment))
	return err
}

func (b *bench) treeRollout() workload {
	widths, _ := treeWidths()
	return b.rollout("tree rollout", treeOptions(b.Segment, true), b.Prompts, widths, b.Segment)
}

// treeAlone is for a model on which all of the rollouts would take too long.
func (b *bench) treeAlone(ctx context.Context) error {
	_, err := b.race(ctx, b.treeRollout())
	return err
}

func (b *bench) rollouts(ctx context.Context) error {
	_, nodes := treeWidths()
	unshared := b.plain("the same trajectories, unshared in treepo", b.Prompts, width, depth*b.Segment)
	unshared.peerRequest = nil
	results, err := b.race(ctx, b.plain("plain sampling", b.Prompts, plainAnswers, 4*b.Segment),
		b.treeRollout(), unshared)
	if err != nil {
		return err
	}
	fmt.Fprintf(b.report, "The tree saves %.1f%% of the tokens, and %.1f%% of the time.\n",
		100-100*float64(nodes)/(width*depth), 100-100*results[2].Ours.rate()/results[1].Ours.rate())
	if b.Data == "" {
		return nil
	}
	return b.naturalStops(ctx)
}

// naturalStops compares trees with plain samples on real prompts, where responses end by themselves.
func (b *bench) naturalStops(ctx context.Context) error {
	prompts, err := b.readPrompts()
	if err != nil {
		return sampling.Invalid("data", "cannot be used: %v", err)
	}
	params := sampling.DefaultParams()
	params.Seed = new(int64(1))
	var generated, trajectory [2]int
	natural := func(i int, name string, o tree.Options) workload {
		return workload{name: name, unit: "trajectories", amount: float64(len(prompts) * width),
			ours: func(ctx context.Context, e *engine.Engine) (t measurement, err error) {
				err = e.ForgetPrefixes(ctx)
				if err != nil {
					return t, err
				}
				t, own, all, err := b.grow(ctx, e, prompts, o, params)
				if e == b.engine {
					generated[i], trajectory[i] = own, all
				}
				return t, err
			}}
	}
	results, err := b.race(ctx, natural(0, "natural stops, plain", tree.Plain(width, depth*b.Segment)),
		natural(1, "natural stops, tree", treeOptions(b.Segment, false)))
	if err != nil {
		return err
	}
	count := len(prompts) * width
	fmt.Fprintf(b.report, "The tree saves %.1f%% of the tokens that plain sampling generates, and %.1f%% of its time. "+
		"A trajectory has %d tokens in the tree, of which sharing saves %.1f%%, and %d when plain.\n",
		100-100*float64(generated[1])/float64(generated[0]), 100-100*results[0].Ours.rate()/results[1].Ours.rate(),
		trajectory[1]/count, 100-100*float64(generated[1])/float64(trajectory[1]), trajectory[0]/count)
	return nil
}

func (b *bench) readPrompts() (all [][]int32, err error) {
	rows, err := dataset.ReadPrompts(b.Data, "prompt")
	for _, p := range rows[:min(len(rows), b.Prompts)] {
		switch {
		case p.Messages != nil:
			p.IDs, err = b.engine.EncodeChat(p.Messages, engine.ChatOptions{AddGenerationPrompt: true})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", p.Where, err)
			}
		case p.IDs == nil:
			p.IDs = b.engine.Encode(p.Text, true)
		}
		all = append(all, p.IDs)
	}
	return all, err
}
