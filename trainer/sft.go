package trainer

import (
	"context"
	"fmt"
	"math"

	"treepo/internal/train/learner"
)

// A demonstration is a chain of nodes: turns to learn, and between them what the model is only shown.
func demonstration(prompt []int32, parts [][]int32) learner.Tree {
	t := learner.Tree{Prompt: prompt}
	for i, part := range parts {
		t.Nodes = append(t.Nodes, learner.Node{Parent: i - 1, Tokens: part})
	}
	return t
}

// crossEntropy returns the loss that is the mean over the demonstrations' own tokens. It adds that to sum as it goes.
func crossEntropy(trees []learner.Tree, sum *float64) learner.Loss {
	tokens := 0.0
	for _, t := range trees {
		for i := 0; i < len(t.Nodes); i += 2 {
			tokens += float64(len(t.Nodes[i].Tokens))
		}
	}
	return func(token learner.Token) (dLogprob, dEntropy float64) {
		if token.Node%2 != 0 {
			return 0, 0
		}
		*sum -= float64(token.Logprob) / tokens
		return -1 / tokens, 0
	}
}

// backwardCrossEntropy adds that loss's gradient, and returns the loss.
func backwardCrossEntropy(u *learner.Update, trees []learner.Tree) (loss float64, err error) {
	if err := u.Backward(trees, 1, crossEntropy(trees, new(float64))); err != nil {
		return 0, err
	}
	sum := crossEntropy(trees, &loss)
	err = u.EachToken(func(token learner.Token) { sum(token) })
	return loss, err
}

func demonstrations(chats []*prompt) []learner.Tree {
	trees := make([]learner.Tree, len(chats))
	for i, p := range chats {
		trees[i] = demonstration(p.ids, p.turns)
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
	if err := t.roles.imitate(ctx, demonstrations(t.collector.loader.next(&next)), o, "optim.lr", m); err != nil {
		return err
	}
	t.state = next
	stopClock()
	m["training/global_step"], m["training/epoch"] = float64(next.Step), float64(next.Epoch)
	return t.validateAndSave(ctx, m)
}

// imitate takes one optimizer step on the demonstrations. rateKey is the key to lower if the weights diverge.
func (r *roles) imitate(ctx context.Context, trees []learner.Tree, o *optimizer, rateKey string, m metrics) (err error) {
	u, err := r.actor.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	loss, err := backwardCrossEntropy(u, trees)
	if err != nil {
		return err
	}
	if math.IsNaN(loss) {
		return fmt.Errorf("%s: the weights have diverged, and are not saved; lower %s", o.prefix, rateKey)
	}
	defer o.report(m)
	return o.step(u, metrics{"train/loss": loss, "perf/trained_tokens": float64(learner.Tokens(trees))})
}

func (c *collector) measureLoss(ctx context.Context, m metrics) error {
	trees, sum := demonstrations(c.val), 0.0
	loss := crossEntropy(trees, &sum)
	err := c.roles.actor.Score(ctx, trees, 1, func(token learner.Token) { loss(token) })
	m["val/loss"] = sum
	return err
}
