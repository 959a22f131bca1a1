package trainer

import (
	"context"

	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

// computeValues gets each token's value, if the run has a critic.
func (t *Trainer) computeValues(ctx context.Context, b batch, m metrics) error {
	if t.critic == nil {
		return nil
	}
	defer m.time("values")()
	return b.annotate(ctx, t.critic, 1, func(n *node) *[]float32 { return &n.values }, func(t learner.Token) float32 { return t.Value })
}

func (t *Trainer) updateCritic(ctx context.Context, b batch, step int, m metrics) error {
	if t.critic == nil {
		return nil
	}
	defer m.time("update_critic")()
	b.describeValues(m)
	critic := &t.config.Critic
	order := stream(t.seedOr(critic.DataLoaderSeed), streamCriticMiniBatch, step)
	miniBatch := miniBatches(b, order, critic.PPOEpochs, critic.PPOMiniBatchSize, critic.Shuffle)
	return t.optimizer(criticName, critic.Optim, critic.GradClip, step, step-1).run(ctx, t.critic, len(miniBatch), m, func(u *learner.Update, i int) (metrics, error) {
		loss := objective.Value{Clip: critic.CliprangeValue}
		err := miniBatch[i].weigh(t.config.CriticWeights)
		if err == nil {
			err = u.Backward(miniBatch[i].trees(), 1, miniBatch[i].valueLoss(&loss))
		}
		return loss.Metrics(), err
	})
}

// valueLoss gives a shared token the terms of all its responses, each with its own target.
func (b batch) valueLoss(loss *objective.Value) learner.Loss {
	return func(token learner.Token) (dValue, _ float64) {
		if n := b.sampled(token); n != nil {
			for _, r := range n.trajectories {
				dValue += loss.Add(float64(token.Value), float64(n.values[token.Index]), r.returns[n.start+token.Index], r.weight)
			}
		}
		return dValue, 0
	}
}

func (b batch) describeValues(m metrics) {
	var values, returns, misses runningStats
	for _, g := range b {
		for _, r := range g.trajectories {
			for i, value := range along[float64](&r, func(id int) []float32 { return g.nodes[id].values }) {
				if r.ResponseMask[i] != 0 {
					values.add(value)
					returns.add(r.returns[i])
					misses.add(r.returns[i] - value)
				}
			}
		}
	}
	m["critic/values/mean"], m["critic/values/max"], m["critic/values/min"] = values.mean(), values.max, values.min
	m["critic/vf_explained_var"] = 1 - misses.variance()/(returns.variance()+1e-5)
}
