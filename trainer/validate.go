package trainer

import (
	"cmp"
	"context"

	"treepo/internal/data/runfolder"
	"treepo/internal/train/evaluate"
	"treepo/trainer/reward"
)

// validate measures the policy on the validation prompts, and keeps some of its responses.
func (t *Trainer) validate(ctx context.Context, m metrics) error {
	b, err := t.collector.measure(ctx, m)
	if err != nil {
		return err
	}
	if samples := t.showSamples(b, t.state.Step); len(samples) > 0 && !t.reporter.Silent {
		err = runfolder.Append(t.folder, runfolder.Generations, samples...)
	}
	if err == nil {
		err = t.dump(t.config.Trainer.ValidationDataDir, b, t.state.Step)
	}
	return t.peers.agree(err)
}

// validateOnly changes nothing in the folder of a run that trains.
func (t *Trainer) validateOnly(ctx context.Context) error {
	m := metrics{}
	if t.checkpointer.guest {
		b, err := t.collector.measure(ctx, m)
		if err != nil {
			return err
		}
		t.showSamples(b, t.state.Step)
		t.console.Validation(t.state.Step, m)
		return t.dump(t.config.Trainer.ValidationDataDir, b, t.state.Step)
	}
	if err := t.begin(); err != nil {
		return err
	}
	if err := t.validate(ctx, m); err != nil {
		return err
	}
	return t.reporter.Log(t.state.Step, m)
}

// measure samples and scores the validation prompts.
func (c *collector) measure(ctx context.Context, m metrics) (batch, error) {
	defer m.time("testing")()
	if c.config.SFT.Enable {
		return nil, c.measureLoss(ctx, m)
	}
	shape, params := c.config.ValSampling()
	// the same noise at every step, and in "treepo eval --seed"
	params.Seed = new(seedOr(c.config, c.config.ActorRolloutRef.Rollout.Seed))
	// No calls are shared, since the samples must be independent even where a tool is random.
	b, scored := c.sampleGroups(ctx, c.val, shape, params, false)
	if err := scored(); err != nil {
		return nil, err
	}
	b, err := c.settleValidation(ctx, b, m)
	if err != nil {
		return nil, err
	}
	bySource := map[string][][]reward.Result{}
	for _, g := range b {
		var results []reward.Result
		for _, r := range g.trajectories {
			if !r.extra {
				results = append(results, r.result)
			}
		}
		source := cmp.Or(g.prompt.task.DataSource, evaluate.NoSource)
		bySource[source] = append(bySource[source], results)
	}
	for source, groups := range bySource {
		evaluate.Summarize(groups, shape.MaxWidth).AddMetrics(source, m)
	}
	return b, nil
}
