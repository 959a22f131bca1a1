package trainer

import (
	"cmp"
	"context"

	"treepo/internal/data/runfolder"
	"treepo/internal/rollout"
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
	r, groups := c.runner(ctx, c.setup.Validation(c.sampler), metrics{}), c.setup.ValidationGroups(c.val)
	if r.Model != nil {
		r.Model.OnlyUnscored = true
	}
	if _, err := c.run(ctx, r, groups, nil, metrics{}); err != nil {
		return nil, err
	}
	rollout.Describe(groups, "val-aux/", m)
	groups, err := r.Settle(groups, "validation", 1)
	if err != nil {
		return nil, err
	}
	bySource := map[string][][]reward.Result{}
	for _, g := range groups {
		source := cmp.Or(g.Prompt.Task.DataSource, evaluate.NoSource)
		bySource[source] = append(bySource[source], g.Results())
	}
	for source, results := range bySource {
		evaluate.Summarize(results, r.Request.Tree.MaxWidth).AddMetrics(source, m)
	}
	b := newBatch(groups)
	b.rankLostLast()
	return b, nil
}
