package trainer

import (
	"cmp"

	"treepo/internal/data/runfolder"
	"treepo/trainer/config"
	"treepo/trainer/objective"
)

// This file holds the values that several parts of a run derive from its config.

// seedOr returns a key's own seed, or the run's if it has none.
func seedOr(c *config.Config, own *int64) int64 { return *cmp.Or(own, &c.Trainer.Seed) }

// roundSize is the number of groups that one round of sampling yields, before dynamic sampling drops any.
func roundSize(c *config.Config) int {
	if c.Algorithm.FilterGroups.Enable {
		return c.Data.GenBatchSize
	}
	return c.Data.TrainBatchSize
}

// temperature is the one at which the rollout reports its log-probs: the sampling temperature, or 1 if greedy.
func temperature(c *config.Config) float64 {
	_, params := c.TrainSampling()
	return cmp.Or(params.Temperature, 1)
}

// klPenalty returns the KL penalty as it stands at s, or nil if it is off.
func klPenalty(c *config.Config, s *runfolder.State) *objective.Penalty {
	p := c.KLPenalty()
	if p != nil && p.Target > 0 && s.KLCoef > 0 {
		p.Coef = s.KLCoef
	}
	return p
}
