package config

import (
	"cmp"

	"treepo/trainer/advantage"
	"treepo/trainer/objective"
)

// The methods here give the settings in the terms of the packages that use
// them. They assume a config that [Config.Runnable] accepts.

// Advantage returns the estimator and its options.
func (c *Config) Advantage() advantage.Options {
	return advantage.Options{
		Estimator:   c.Algorithm.AdvEstimator,
		NormByStd:   c.Algorithm.NormAdvByStdInGRPO,
		Levels:      c.ActorRolloutRef.Actor.TreeSubgroupOpt,
		WeighBySize: c.Algorithm.AdvEstimatorParam.AdvWeightStrategy == "group_size",
		SkipEqual:   c.Algorithm.AdvEstimatorParam.SubtreeStdDS,
	}
}

// Policy returns the actor's loss.
func (c *Config) Policy() objective.Policy {
	a := &c.ActorRolloutRef.Actor
	p := objective.Policy{ClipLow: a.ClipRatioLow, ClipHigh: a.ClipRatioHigh, ClipC: a.ClipRatioC, EntropyCoeff: a.EntropyCoeff}
	if a.UseKLLoss {
		p.KL, _ = objective.ParseKL(a.KLLossType)
		p.KLCoef = a.KLLossCoef
	}
	return p
}

// LossWeights is [objective.Weights] for the responses of one mini-batch.
func (c *Config) LossWeights(masks [][]int32) ([]float64, error) {
	a := &c.ActorRolloutRef.Actor
	return objective.Weights(a.LossAggMode, masks, cmp.Or(a.LossScaleFactor, float64(c.Data.MaxResponseLength)))
}

// KLPenalty returns the penalty on the reward as a run starts with it, or nil if it is off.
func (c *Config) KLPenalty() *objective.Penalty {
	if !c.Algorithm.UseKLInReward {
		return nil
	}
	control := c.Algorithm.KLCtrl
	p := &objective.Penalty{Coef: control.KLCoef}
	p.KL, _ = objective.ParseKL(c.Algorithm.KLPenalty)
	if control.Type == "adaptive" {
		p.Target, p.Horizon = control.TargetKL, control.Horizon
	}
	return p
}

// Overlong returns the penalty on long responses, which costs nothing if it is off.
func (c *Config) Overlong() objective.Overlong {
	buffer := c.RewardModel.OverlongBuffer
	if !buffer.Enable {
		return objective.Overlong{}
	}
	return objective.Overlong{MaxLength: c.RewardModel.MaxRespLen, Buffer: buffer.Len, Factor: buffer.PenaltyFactor}
}

// Schedule returns the learning rate of a run of so many steps.
func (o Optim) Schedule(steps int) objective.Schedule {
	s := objective.Schedule{LR: o.LR, Warmup: o.LRWarmupSteps, Steps: steps}
	if s.Warmup < 0 {
		s.Warmup = int(o.LRWarmupStepsRatio * float64(steps))
	}
	if o.LRSchedulerType == "cosine" {
		s.Cycles, s.MinRatio = o.NumCycles, o.MinLRRatio
	}
	return s
}
