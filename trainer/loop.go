package trainer

import (
	"context"
	"errors"

	"treepo/engine"
	"treepo/internal/data/runfolder"
)

// Run trains to the end of the run; call it once. If ctx ends first, Run finishes
// an update that has begun, saves a checkpoint, and returns ctx's error, or else the one
// that kept it from saving.
func (t *Trainer) Run(ctx context.Context) error {
	if t.config.Trainer.ValOnly {
		return t.validateOnly(ctx)
	}
	if err := t.begin(); err != nil {
		return err
	}
	if t.config.Trainer.ValBeforeTrain && !t.continuing && len(t.val) > 0 {
		m := metrics{}
		if err := t.validate(ctx, m); err != nil {
			return err
		}
		if err := t.record(m); err != nil {
			return err
		}
	}
	t.console.start(t.state.Step, t.steps)
	defer t.console.stop()
	for !t.finished() {
		if err := t.step(ctx); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return t.stop(ctx, nil)
	}
	return nil
}

func (t *Trainer) step(ctx context.Context) error {
	m, next := metrics{}, t.state
	next.Step++
	stopClock := m.time("step")

	b, err := t.experience(ctx, &next, m)
	if err != nil {
		return t.stop(ctx, err) // the weights are still those of t.state
	}
	// From here on the weights change, so an interruption waits for the step's end.
	defer context.AfterFunc(ctx, func() {
		t.console.notef("stopping after step %d; a second signal ends the run now, unsaved", next.Step)
	})()
	ctx = context.WithoutCancel(ctx)
	if err := t.learn(ctx, b, next.Step, m); err != nil {
		return err
	}
	if err := t.checkDivergence(ctx, b, &next, m); err != nil {
		return err
	}
	t.state = next
	stopClock()

	if err := errors.Join(t.describe(b, m), t.saveTrees(b)); err != nil {
		return err
	}
	if t.due(t.config.Trainer.TestFreq) && len(t.val) > 0 {
		if err := t.validate(ctx, m); errors.Is(err, engine.ErrDiverged) {
			return t.stop(ctx, err)
		} else if err != nil {
			return t.stop(ctx, errors.Join(err, t.save(ctx, m)))
		}
	}
	if t.due(t.config.Trainer.SaveFreq) {
		return t.save(ctx, m)
	}
	return t.record(m)
}

// experience returns a step's batch, and all that the roles say of it as they stand. It moves next past the
// prompts that it draws, and changes nothing else.
func (t *Trainer) experience(ctx context.Context, next *runfolder.State, m metrics) (batch, error) {
	b, err := t.collect(ctx, next, m)
	if err != nil {
		return nil, err
	}
	if err := t.computeRefLogProbs(ctx, b, m); err != nil {
		return nil, err
	}
	if p := t.penalty(next); p != nil {
		m["actor/reward_kl_penalty_coeff"] = p.Coef
		m["actor/reward_kl_penalty"] = p.Adapt(b.penalize(p))
		next.KLCoef = p.Coef
	}
	if err := t.computeValues(ctx, b, m); err != nil {
		return nil, err
	}
	return b, t.estimate(b, m)
}

func (t *Trainer) estimate(b batch, m metrics) error {
	defer m.time("adv")()
	return b.estimate(t.config.Advantage())
}

// learn updates each role that learns.
func (t *Trainer) learn(ctx context.Context, b batch, step int, m metrics) error {
	if err := t.computeProcessRewards(ctx, b, step, m); err != nil {
		return err
	}
	if err := t.updateCritic(ctx, b, step, m); err != nil || step < t.config.Trainer.CriticWarmup {
		return err
	}
	if err := t.updateActor(ctx, b, step, m); err != nil {
		return err
	}
	if t.config.UsesSumPiSquared() {
		defer m.time("variance_proxy")()
		m.add(b.varianceProxies(m["actor/grad_norm"]))
	}
	return nil
}

// due reports whether something that happens every so many steps, and at the last, does now.
func (t *Trainer) due(every int) bool { return every > 0 && (t.state.Step%every == 0 || t.finished()) }

// finished also counts epochs, since the group filter may use up the data in fewer steps.
func (t *Trainer) finished() bool {
	outOfData := t.config.Trainer.TotalTrainingSteps == 0 && t.loader.epochOfNextBatch(t.state) >= t.config.Trainer.TotalEpochs
	return t.state.Step >= t.steps || outOfData
}
