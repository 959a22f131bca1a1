package trainer

import (
	"context"
	"fmt"
	"math"

	"treepo/internal/rollout"
	"treepo/internal/train/learner"
)

// demonstration returns a chat as a chain. Even nodes are the turns to learn; odd nodes are masked out of the loss.
func demonstration(prompt []int32, parts [][]int32) learner.Tree {
	t := learner.Tree{Prompt: prompt}
	for i, part := range parts {
		t.Nodes = append(t.Nodes, learner.Node{Parent: i - 1, Tokens: part})
	}
	return t
}

// A crossEntropy is the loss of supervised training: the mean negative log-prob of the turns to learn.
type crossEntropy struct{ tokens, sum float64 }

func newCrossEntropy(trees []learner.Tree) *crossEntropy {
	loss := new(crossEntropy)
	for _, t := range trees {
		for i := 0; i < len(t.Nodes); i += 2 {
			loss.tokens += float64(len(t.Nodes[i].Tokens))
		}
	}
	return loss
}

func (loss *crossEntropy) add(token learner.Token) (dLogprob, dEntropy float64) {
	if token.Node%2 != 0 {
		return 0, 0
	}
	loss.sum -= float64(token.Logprob) / loss.tokens
	return -1 / loss.tokens, 0
}

func demonstrations(chats []*rollout.Prompt) []learner.Tree {
	trees := make([]learner.Tree, len(chats))
	for i, p := range chats {
		trees[i] = demonstration(p.IDs, p.Demonstration)
	}
	return trees
}

// supervisedStep is [Trainer.step] on given chats.
func (t *Trainer) supervisedStep(ctx context.Context) error {
	if ctx.Err() != nil {
		return t.checkpointer.stop(ctx, t.state, ctx.Err())
	}
	ctx = context.WithoutCancel(ctx)
	m, next := metrics{}, t.state
	next.Step++
	stopClock := m.time("step")
	actor := &t.config.ActorRolloutRef.Actor
	o := t.roles.newOptimizer("train", actor.Optim, actor.GradClip, next.Step, t.state.Step)
	if err := t.roles.imitate(ctx, demonstrations(t.collector.loader.next(&next.State)), o, "optim.lr", m); err != nil {
		return err
	}
	t.state = next
	stopClock()
	m["training/global_step"], m["training/epoch"] = float64(next.Step), float64(next.Epoch)
	return t.validateAndSave(ctx, m)
}

// imitate takes one optimizer step on the demonstrations. lrKey is the key to lower if the weights diverge.
func (r *roles) imitate(ctx context.Context, trees []learner.Tree, o optimizer, lrKey string, m metrics) error {
	return o.update(ctx, r.actor, 1, m, func(u *learner.Update, _ int) (metrics, error) {
		loss := newCrossEntropy(trees)
		if err := backward(u, trees, 1, loss, (*crossEntropy).add); err != nil {
			return nil, err
		}
		if math.IsNaN(loss.sum) {
			return nil, fmt.Errorf("step %d: the weights have diverged, and are not saved; lower %s", o.step, lrKey)
		}
		return metrics{"train/loss": loss.sum, "perf/trained_tokens": float64(u.Tokens())}, nil
	})
}

func (c *collector) measureLoss(ctx context.Context, m metrics) error {
	trees := demonstrations(c.val)
	loss := newCrossEntropy(trees)
	err := c.roles.actor.Score(ctx, trees, 1, func(token learner.Token) { loss.add(token) })
	m["val/loss"] = loss.sum
	return err
}
