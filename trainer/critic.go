package trainer

import (
	"context"

	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

// computeValues gets each token's value, if the run has a critic.
func (r *roles) computeValues(ctx context.Context, b batch, m metrics) error {
	if r.critic == nil {
		return nil
	}
	defer m.time("values")()
	return b.annotate(ctx, r.critic, 1, func(n *node) *[]float32 { return &n.values },
		func(token learner.Token) float32 { return token.Value })
}

func (r *roles) updateCritic(ctx context.Context, b batch, step int, m metrics) (err error) {
	if r.critic == nil {
		return nil
	}
	defer m.time("update_critic")()
	b.describeValues(m)
	critic := &r.config.Critic
	order := stream(seedOr(r.config, critic.DataLoaderSeed), streamCriticMiniBatch, step)
	o := r.newOptimizer(criticName, critic.Optim, critic.GradClip, step, step-1)

	u, err := r.critic.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	for _, mini := range miniBatches(b, order, critic.PPOEpochs, critic.PPOMiniBatchSize, critic.Shuffle) {
		if err := mini.weigh(r.config.CriticWeights, critic.LossAggMode); err != nil {
			return err
		}
		loss := objective.Value{Clip: critic.CliprangeValue}
		if err := backward(u, mini.trees(), 1, &loss, mini.valueLoss); err != nil {
			return err
		}
		if err := o.step(u, loss.Metrics()); err != nil {
			return err
		}
	}
	o.report(m)
	return nil
}

// valueLoss gives a shared token the terms of all its responses, each with its own target.
func (b batch) valueLoss(loss *objective.Value, token learner.Token) (dValue, _ float64) {
	if n := b.sampled(token); n != nil {
		at := n.start + token.Index
		for _, r := range n.trajectories {
			if r.lossMask()[at] != 0 {
				dValue += loss.Add(float64(token.Value), float64(n.values[token.Index]), r.returns[at], r.weight)
			}
		}
	}
	return dValue, 0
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
