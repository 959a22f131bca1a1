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

// treeOptions force no answer. With whole, no path ends early either.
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
	ctx context.Context, prompts [][]int32, o tree.Options, params sampling.Params,
) (t measurement, generated, trajectory int, err error) {
	start := time.Now()
	trees, err := b.engine.Rollout(ctx, engine.RolloutRequest{Prompts: prompts, Tree: o, Sampling: params})
	t.Seconds = time.Since(start).Seconds()
	for _, r := range trees {
		own, all := r.Tokens()
		generated, trajectory = generated+own, trajectory+all
	}
	return t, generated, trajectory, err
}

// rollout is a workload in which each prompt's tree generates so many tokens.
func (b *bench) rollout(name string, o tree.Options, tokens int) workload {
	return workload{
		name: name, unit: "trajectories", amount: float64(b.Prompts * o.MaxWidth),
		flops: b.flops(b.Prompts*(promptTokens-1), b.Prompts*tokens),
		ours: func(ctx context.Context) (measurement, error) {
			t, generated, _, err := b.grow(ctx, b.prompts(b.Prompts, promptTokens), o, endless())
			if err == nil && generated != b.Prompts*tokens {
				err = fmt.Errorf("it generated %d tokens, and the peers are asked for %d", generated, b.Prompts*tokens)
			}
			return t, err
		},
	}
}

func (b *bench) rollouts(ctx context.Context) error {
	widths, nodes := treeWidths()
	answer, length := 4*b.Segment, depth*b.Segment
	plain := b.rollout(fmt.Sprintf("plain sampling, %d x %d x %d", b.Prompts, plainAnswers, answer),
		tree.Plain(plainAnswers, answer), plainAnswers*answer)
	plain.peerRequest = func(short bool) peerRequest {
		return peerRequest{
			Kind: growKind, Prompts: b.prompts(b.Prompts, promptTokens), Widths: []int{plainAnswers},
			Segment: cut(answer, short, 64), Warm: short,
		}
	}
	trees := b.rollout(fmt.Sprintf("tree rollout, %d x %d x %d", b.Prompts, width, length),
		treeOptions(b.Segment, true), nodes*b.Segment)
	trees.peerRequest = func(short bool) peerRequest {
		if short { // most of the work is at the full width
			return peerRequest{
				Kind: growKind, Prompts: b.prompts(b.Prompts, promptTokens), Widths: []int{width}, Segment: 2,
				Warm: true,
			}
		}
		return peerRequest{
			Kind: growKind, Prompts: b.prompts(b.Prompts, promptTokens), Widths: widths, Segment: b.Segment,
		}
	}
	results, err := b.race(ctx, plain, trees,
		b.rollout("the same trajectories, unshared in treepo", tree.Plain(width, length), width*length))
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
			ours: func(ctx context.Context) (t measurement, err error) {
				err = b.engine.ForgetPrefixes(ctx)
				if err == nil {
					t, generated[i], trajectory[i], err = b.grow(ctx, prompts, o, params)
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
			text, err := b.engine.ChatPrompt(p.Messages, engine.ChatOptions{AddGenerationPrompt: true})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", p.Where, err)
			}
			p.IDs = b.engine.Encode(text, false)
		case p.IDs == nil:
			p.IDs = b.engine.Encode(p.Text, true)
		}
		all = append(all, p.IDs)
	}
	return all, err
}
