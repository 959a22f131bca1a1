package trainer

import (
	"cmp"
	"context"

	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

func (r *roles) updateCritic(ctx context.Context, b batch, step int, m metrics) error {
	if r.critic == nil {
		return nil
	}
	defer m.time("update_critic")()
	b.describeValues(m)
	critic := &r.config.Critic
	order := stream(*cmp.Or(critic.DataLoaderSeed, &r.config.Trainer.Seed), streamCriticMiniBatch, step)
	o := r.newOptimizer(criticName, critic.Optim, critic.GradClip, step, step-1)
	minis := miniBatches(b, order, critic.PPOEpochs, critic.PPOMiniBatchSize, critic.Shuffle)
	return o.update(ctx, r.critic, len(minis), m, func(u *learner.Update, i int) (metrics, error) {
		if err := minis[i].weigh(r.config, critic.LossAggMode); err != nil {
			return nil, err
		}
		loss := objective.Value{Clip: critic.CliprangeValue}
		err := backward(u, minis[i].trees(), 1, &loss, minis[i].valueLoss)
		return loss.Metrics(), err
	})
}

// valueLoss is the critic's loss at a token: the sum over the responses that share it, each with its own return.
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
