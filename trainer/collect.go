package trainer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"treepo/internal/data/runfolder"
	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

const (
	// The group filter warns at this round of a step, and at each that is ten times as late.
	firstWarningRound = 20
	// It gives up after a pass over the data in which it kept nothing. A pass counts as at least so
	// many groups, lest bad luck end a run on a few prompts.
	leastBarrenGroups = 256
)

// collect samples and scores rounds of prompts until it has a batch. Without the
// group filter that takes one round.
func (t *Trainer) collect(ctx context.Context, next *runfolder.State, m metrics) (batch, error) {
	filter, size := t.config.Algorithm.FilterGroups, t.config.Data.TrainBatchSize
	limit, patience := filter.MaxNumGenBatches, filter.MaxNumGenBatches
	if limit <= 0 {
		limit = max(t.loader.batchesIn(t.config.Trainer.TotalEpochs), size)
		patience = max(t.loader.batchesIn(1), leastBarrenGroups/t.roundSize())
	}
	var kept batch
	barren, warnAt := 0, firstWarningRound
	for round := 0; len(kept) < size; round++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if round == limit || barren == patience {
			return nil, fmt.Errorf("step %d: in %d rounds only %d of %d groups had responses that differ in %s; the prompts are too easy or too hard: "+
				"change the data, or raise algorithm.filter_groups.max_num_gen_batches or actor_rollout_ref.rollout.n", next.Step, round, len(kept), size, cmp.Or(filter.Metric, "reward"))
		}
		if round == warnAt {
			warnAt *= 10
			t.console.notef("warning: step %d has only %d of %d groups after %d rounds of the group filter; the run stops at %d rounds (algorithm.filter_groups.max_num_gen_batches), "+
				"or after %d in a row that give none", next.Step, len(kept), size, round, limit, patience)
		}
		b, err := t.generateRound(ctx, next, round, m)
		if err == nil && t.config.UsesPrime() {
			b = t.filterPrime(b, m, round)
		}
		if err == nil && filter.Enable {
			b, err = t.filter(ctx, b, next, m)
			m["train/num_gen_batches"]++
		}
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

// roundSize is the number of groups that a round offers to the group filter, or to the batch.
func (t *Trainer) roundSize() int {
	if t.config.Algorithm.FilterGroups.Enable {
		return t.config.Data.GenBatchSize
	}
	return t.config.Data.TrainBatchSize
}

func (t *Trainer) generateRound(ctx context.Context, next *runfolder.State, round int, m metrics) (batch, error) {
	shape, params := t.config.TrainSampling()
	params.Seed = new(int64(stream(t.seedOr(t.config.ActorRolloutRef.Rollout.Seed), streamRollout, next.Step, round) >> 11))
	stopClock := m.time("gen")
	b, scored := t.sample(ctx, t.loader.next(next), shape, params)
	stopClock()

	defer m.time("reward")()
	err := scored()
	if err == nil {
		err = t.rescore(ctx, b, m)
	}
	if err == nil && t.rewardModel != nil {
		err = t.computeRMScores(ctx, b, m)
	}
	if err != nil {
		return nil, err
	}
	for _, g := range b {
		generated, _ := g.tree.Tokens()
		m["perf/generated_tokens"] += float64(generated)
	}
	m["reward/timeouts"] += b.timeouts()
	responses, overlong := b.trajectories(), t.config.Overlong()
	for _, r := range responses {
		r.score, r.acc = r.score-overlong.Penalty(len(r.TokenIDs)), r.result.Acc
	}
	if t.config.RewardModel.ShuffleRewards {
		shuffle(stream(t.config.Trainer.Seed, streamControl, next.Step, round), len(responses), func(i, j int) {
			responses[i].score, responses[j].score = responses[j].score, responses[i].score
			responses[i].early, responses[j].early = nil, nil
			responses[i].acc, responses[j].acc = responses[j].acc, responses[i].acc
		})
	}
	return b, nil
}

// filter drops the groups that would teach nothing.
func (t *Trainer) filter(ctx context.Context, b batch, next *runfolder.State, m metrics) (batch, error) {
	metric := t.config.Algorithm.FilterGroups.Metric
	if p := t.penalty(next); p != nil && metric == "seq_final_reward" {
		if err := t.computeRefLogProbs(ctx, b, m); err != nil {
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
				if values[i], reported = r.result.Parts[metric]; !reported && metric == "reward" {
					values[i] = r.reward()
				} else if !reported && !r.result.TimedOut {
					err = badInputf("%s: algorithm.filter_groups.metric is %s, which its reward does not report; use acc, score, or one of %q",
						g.prompt.where, metric, slices.Sorted(maps.Keys(r.result.Parts)))
				}
			}
		}
		return !objective.KeepGroup(values)
	})
	return b, err
}

// computeRefLogProbs gets the reference policy's log-probs for the groups that lack them, if the run has one.
func (t *Trainer) computeRefLogProbs(ctx context.Context, b batch, m metrics) error {
	if t.reference == nil {
		return nil
	}
	defer m.time("ref")()
	b = slices.DeleteFunc(slices.Clone(b), func(g *group) bool { return g.nodes[0].ref != nil })
	if len(b) == 0 {
		return nil
	}
	return b.annotate(ctx, t.reference, t.temperature(), func(n *node) *[]float32 { return &n.ref }, func(t learner.Token) float32 { return t.Logprob })
}

// temperature is that of the rollout's log-probs. Greedy sampling reports the model's own.
func (t *Trainer) temperature() float64 {
	_, params := t.config.TrainSampling()
	return cmp.Or(params.Temperature, 1)
}

// penalty returns the KL penalty as it stands at s, or nil if it is off.
func (t *Trainer) penalty(s *runfolder.State) *objective.Penalty {
	p := t.config.KLPenalty()
	if p != nil && p.Target > 0 && s.KLCoef > 0 {
		p.Coef = s.KLCoef
	}
	return p
}
