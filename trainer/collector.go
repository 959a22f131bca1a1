package trainer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"treepo/internal/data/runfolder"
	"treepo/internal/model/runner"
	"treepo/internal/rollout/replica"
	"treepo/internal/sys/badinput"
	"treepo/internal/train/report"
	"treepo/trainer/config"
	"treepo/trainer/objective"
	"treepo/trainer/reward"
)

const (
	// The group filter warns at this round of a step, and at each that is ten times as late.
	firstWarningRound = 20
	// It gives up after a pass over the data in which it kept nothing. A pass counts as at least so
	// many groups, lest bad luck end a run on a few prompts.
	leastBarrenGroups = 256
)

// A collector turns prompts into batches of rewarded trees. It changes no weight.
type collector struct {
	config   *config.Config
	console  *report.Console
	peers    *peers
	roles    *roles         // those that score
	folder   *runner.Folder // the actor's
	scorer   *reward.Scorer
	replicas *replica.Pool // or nil
	source   rolloutSource
	sameBits bool // as rank 0 has it of the source, after a round
	tools    toolbox
	function *agentFunction   // or nil
	partial  *partialRollouts // or nil
	// unrepeatable is set once an environment has given other results for the same calls. Chains then share none.
	unrepeatable atomic.Bool

	loader dataLoader
	val    []*prompt
}

func (c *collector) close() {
	if c.scorer != nil {
		c.scorer.Close()
	}
	if c.replicas != nil {
		c.replicas.Close()
	}
	if c.function != nil {
		c.function.close()
	}
	c.tools.close()
}

// collect samples and scores rounds of prompts until it has a batch. Without the
// group filter that takes one round. It moves next past the prompts that it uses.
func (c *collector) collect(ctx context.Context, next *runfolder.State, m metrics) (batch, error) {
	filter, size := c.config.Algorithm.FilterGroups, c.config.Data.TrainBatchSize
	limit, patience := filter.MaxNumGenBatches, filter.MaxNumGenBatches
	if limit <= 0 {
		limit = max(c.loader.batchesIn(c.config.Trainer.TotalEpochs), size)
		patience = max(c.loader.batchesIn(1), leastBarrenGroups/roundSize(c.config))
	}
	var kept batch
	barren, warnAt := 0, firstWarningRound
	for round := 0; len(kept) < size; round++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if round == limit || barren == patience {
			return nil, fmt.Errorf("step %d: in %d rounds only %d of %d groups had responses that differ in %s; "+
				"the prompts are too easy or too hard: "+
				"change the data, or raise algorithm.filter_groups.max_num_gen_batches or actor_rollout_ref.rollout.n",
				next.Step, round, len(kept), size, cmp.Or(filter.Metric, "reward"))
		}
		if round == warnAt {
			warnAt *= 10
			c.console.Notef("warning: step %d has only %d of %d groups after %d rounds of the group filter; "+
				"the run stops at %d rounds (algorithm.filter_groups.max_num_gen_batches), "+
				"or after %d in a row that give none", next.Step, len(kept), size, round, limit, patience)
		}
		b, err := c.generateRound(ctx, next, round, m)
		if err == nil && c.config.UsesPrime() {
			b = c.filterPrime(b, m, round)
		}
		if err != nil || !filter.Enable {
			return b, err // it lacks the groups that failed through no fault of the model
		}
		m["train/num_gen_batches"]++
		b, err = c.filter(ctx, b, next, m)
		if err != nil {
			return nil, err
		}
		barren++
		if len(b) > 0 {
			kept, barren = append(kept, b...), 0
		}
	}
	return kept[:size], nil
}

// generateRound samples a tree for each of the next prompts, and rewards it.
func (c *collector) generateRound(ctx context.Context, next *runfolder.State, round int, m metrics) (batch, error) {
	stopClock := m.time("gen")
	b, scored := c.nextTrees(ctx, next, round, m)
	stopClock()

	defer m.time("reward")()
	if err := scored(); err != nil {
		return nil, err
	}
	for _, g := range b {
		generated, _ := g.tree.Tokens()
		m["perf/generated_tokens"] += float64(generated)
		m["perf/prefill_tokens"] += float64(len(g.prompt.ids))
	}
	m["reward/timeouts"] += b.timeouts()
	b.describeEpisodes("", m)
	b, err := c.dropFailed(b, fmt.Sprint("step ", next.Step), minGroupSize)
	if err != nil {
		return nil, err
	}
	if err := c.roles.computeOldLogProbs(ctx, b, c.sameBits, m); err != nil {
		return nil, err
	}
	if err := c.roles.computeRMScores(ctx, b, m); err != nil {
		return nil, err
	}
	responses, overlong := b.trajectories(), c.config.Overlong()
	for _, r := range responses {
		r.score, r.acc = r.score-overlong.Penalty(len(r.TokenIDs)), r.result.Acc
	}
	b.rankLostLast()
	if c.config.RewardModel.ShuffleRewards {
		shuffle(stream(c.config.Trainer.Seed, streamControl, next.Step, round), len(responses), func(i, j int) {
			responses[i].score, responses[j].score = responses[j].score, responses[i].score
			responses[i].early, responses[j].early = nil, nil
			responses[i].acc, responses[j].acc = responses[j].acc, responses[i].acc
		})
	}
	b.describeSignal(m)
	return b, nil
}

// nextTrees is [collector.sampleGroups] for the next prompts, or for those whose trees end first.
func (c *collector) nextTrees(ctx context.Context, next *runfolder.State, round int, m metrics) (batch, func() error) {
	if c.partial != nil {
		b, err := c.partial.take(ctx, next, m)
		return b, func() error { return err }
	}
	shape, params := c.config.TrainSampling()
	key := stream(seedOr(c.config, c.config.ActorRolloutRef.Rollout.Seed), streamRollout, next.Step, round)
	params.Seed = new(key.Seed())
	return c.sampleGroups(ctx, c.loader.next(next), shape, params, true)
}

// filter drops the groups that would teach nothing.
func (c *collector) filter(ctx context.Context, b batch, next *runfolder.State, m metrics) (batch, error) {
	metric := c.config.Algorithm.FilterGroups.Metric
	if p := klPenalty(c.config, next); p != nil && metric == "seq_final_reward" {
		if err := c.roles.computeRefLogProbs(ctx, b, m); err != nil {
			return nil, err
		}
		b.penalize(p)
	}
	var err error
	b = slices.DeleteFunc(b, func(g *group) bool {
		values := make([]float64, len(g.trajectories))
		for i, r := range g.trajectories {
			switch metric {
			case "acc":
				values[i] = r.result.Acc
			case "score":
				values[i] = r.result.Score
			case "", "seq_reward", "seq_final_reward": // which differ by the penalty above
				values[i] = r.reward()
			default:
				var reported bool
				values[i], reported = r.result.Parts[metric]
				if !reported && metric == "reward" {
					values[i] = r.reward()
				} else if !reported && !r.result.TimedOut && !r.result.Lost {
					err = badinput.Errorf("%s: algorithm.filter_groups.metric is %s, which its reward does not report; "+
						"use acc, score, or one of %q",
						g.prompt.where, metric, slices.Sorted(maps.Keys(r.result.Parts)))
				}
			}
		}
		return !objective.KeepGroup(values)
	})
	return b, err
}
