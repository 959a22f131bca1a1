package config

import "testing"

func TestTheFullyAsynchronousKeysSelectVerlsDefaults(t *testing.T) {
	c, _ := load(t, words(runnable+"async_training.require_batches=2 A.actor.ppo_mini_batch_size=3 "+
		"data.train_batch_size=0 trainer.v1.sampler.max_off_policy_threshold=null")...)
	again, _, err := Load(nil, c.YAML())
	if err != nil || len(again.Diff(c)) > 0 {
		t.Fatalf("the printed config differs: %v", err)
	}
	a := c.Async()
	if c.Data.TrainBatchSize != 24 || !c.Algorithm.RolloutCorrection.BypassMode ||
		!a.Overlap || a.ExtraBatches != 0.1 || a.MaxAge < 1e6 || a.RoundTokens != 32 {
		t.Errorf("it has batches of %d, and %+v", c.Data.TrainBatchSize, a)
	}
	if c, _ := load(t, words(runnable+"async_training.staleness_threshold=0")...); c.Async() != nil {
		t.Error("no staleness is not synchronous")
	}
}

func TestWhatAsynchronousTrainingRefuses(t *testing.T) {
	for args, want := range map[string]string{
		"async_training.require_batches=2 data.train_batch_size=7":                             "set it to 0",
		"trainer.v1.trainer_mode=colocate_async sft.enable=true":                               "use sync",
		"trainer.v1.trainer_mode=separate_async trainer.v1.sampler.max_off_policy_threshold=1": "two steps",
	} {
		if _, _, err := Load(words(runnable+args), nil); err == nil {
			t.Errorf("%s was accepted", args)
		} else {
			wantIn(t, err.Error(), want)
		}
	}
}
