package trainer

import (
	"context"

	"treepo/internal/rollout"
)

// runner returns r as it runs on this run's ranks, with its reward model if it has one.
func (c *collector) runner(ctx context.Context, r rollout.Runner, m metrics) *rollout.Runner {
	r.Ranks = growers{ctx, c}
	if rm := c.roles.rewardModel; rm != nil {
		r.Model = &rollout.RewardModel{
			RuleWeight: c.config.RewardModel.RuleWeight,
			Score: func(responses []rollout.ResponseOf) ([]float64, error) {
				return rm.score(ctx, responses, m, c.console)
			},
		}
	}
	return &r
}

// run is [rollout.Runner.Run] on the actor's present weights. It adds its times to m.
func (c *collector) run(
	ctx context.Context, r *rollout.Runner, groups []rollout.Group, ready func() bool, m metrics,
) (rounds int, err error) {
	defer m.time("gen")()
	ctx, release := c.peers.local(ctx)
	defer release()
	if err := c.pushToReplicas(ctx); err != nil {
		return 0, err
	}
	report, err := r.Run(ctx, groups, ready)
	m["timing_s/gen"] -= report.RewardWait.Seconds()
	m["timing_s/reward"] += report.RewardWait.Seconds()
	return report.Rounds, err
}

// growers are the run's ranks, as [rollout.Ranks].
type growers struct {
	ctx context.Context
	*collector
}

// Grows deals the groups in turn to the ranks that sample. Under tensor parallelism that is the first rank of each
// set. Replicas take all their prompts from rank 0.
func (g growers) Grows(group *rollout.Group) bool {
	p := g.peers
	if g.replicas != nil {
		return p.Rank == 0
	}
	return p.Rank == group.Number%(p.Size/p.samplers.Size)*p.samplers.Size
}

func (g growers) Sampling(work func()) error {
	if g.peers.samplers.Size == 1 {
		work()
		return nil
	}
	return g.roles.runner.WithFollowers(context.WithoutCancel(g.ctx), work)
}

func (g growers) Exchange(own map[int]rollout.Group, failure error) ([]map[int]rollout.Group, error) {
	return gather(g.peers, g.peers.Group, own, failure)
}
