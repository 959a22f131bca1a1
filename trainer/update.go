package trainer

import (
	"context"
	"math"
	"slices"

	"treepo/internal/learner"
	"treepo/trainer/objective"
)

// updateActor takes an optimizer step on each mini-batch. When it returns, the engine serves the new weights.
func (t *Trainer) updateActor(ctx context.Context, b batch, step int, m metrics) error {
	defer m.time("update_actor")()
	actor := &t.config.ActorRolloutRef.Actor
	done := step - max(t.config.Trainer.CriticWarmup, 1)
	optimizer := learner.AdamW{
		Rate:  actor.Optim.Schedule(t.steps).At(done),
		Beta1: actor.Optim.Betas[0], Beta2: actor.Optim.Betas[1], WeightDecay: actor.Optim.WeightDecay, Clip: actor.GradClip,
	}
	m["actor/lr"], m["actor/skipped_updates"] = optimizer.Rate, 0
	minis := t.miniBatches(b, step)
	return t.actor.Update(ctx, func(u *learner.Update) error {
		sums := metrics{}
		for i, mini := range minis {
			l, err := t.newLoss(mini)
			if err != nil {
				return err
			}
			if err := u.Backward(mini.trees(), t.temperature(), l.at); err != nil {
				return err
			}
			outcome, err := u.Step(optimizer)
			if err != nil {
				return err
			}
			if i == 0 { // later ones run on other weights than the rollout did
				m["training/rollout_probs_diff_max"], m["training/rollout_probs_diff_mean"] = l.gap.max, l.gap.mean()
			}
			if outcome.Skipped {
				m["actor/skipped_updates"]++
				t.console.notef("step %d: the gradient of mini-batch %d is not finite, so its update was skipped; if this goes on, lower the learning rate", step, i+1)
			}
			sums.add(l.policy.Metrics(&l.totals))
			sums.add(metrics{"actor/grad_norm": outcome.Norm, "actor/weights_changed": outcome.Changed})
		}
		for name, sum := range sums {
			m[name] = sum / float64(len(minis))
		}
		return nil
	})
}

// miniBatches deals whole groups, for every pass over the batch.
func (t *Trainer) miniBatches(b batch, step int) []batch {
	actor := &t.config.ActorRolloutRef.Actor
	var minis []batch
	for pass := range actor.PPOEpochs {
		order := slices.Clone(b)
		if actor.Shuffle {
			shuffleSlice(stream(t.config.Trainer.Seed, streamMiniBatch, step, pass), order)
		}
		minis = slices.AppendSeq(minis, slices.Chunk(order, actor.PPOMiniBatchSize))
	}
	return minis
}

// A loss is the actor's objective on one mini-batch.
type loss struct {
	mini   batch
	policy objective.Policy
	totals objective.Totals
	gap    spread // between the sampler's and the trainer's probability of each token
}

func (t *Trainer) newLoss(mini batch) (*loss, error) {
	responses := mini.responses()
	masks := make([][]int32, len(responses))
	for i, r := range responses {
		masks[i] = r.ResponseMask
	}
	weights, err := t.config.LossWeights(masks)
	for i, weight := range weights {
		responses[i].weight = weight
	}
	return &loss{mini: mini, policy: t.config.Policy()}, err
}

// at returns the loss's derivatives at a token of a node: the sum of the terms
// of the responses that share it, each with its own advantage and clip.
func (l *loss) at(token learner.Token) (dLogprob, dEntropy float64) {
	g := l.mini[token.Tree]
	n, sampled := &g.nodes[token.Node], &g.tree.Nodes[token.Node]
	if sampled.ResponseMask[token.Index] == 0 {
		return 0, 0
	}
	term := objective.Token{Logprob: float64(token.Logprob), Entropy: float64(token.Entropy), OldLogprob: float64(sampled.Logprobs[token.Index])}
	if n.ref != nil {
		term.RefLogprob = float64(n.ref[token.Index])
	}
	gap := math.Abs(math.Exp(term.Logprob) - math.Exp(term.OldLogprob))
	for _, r := range n.responses {
		term.Advantage, term.Weight = r.advantages[n.start+token.Index], r.weight
		dl, de := l.policy.Add(&l.totals, term)
		dLogprob, dEntropy = dLogprob+dl, dEntropy+de
		l.gap.add(gap)
	}
	return dLogprob, dEntropy
}
