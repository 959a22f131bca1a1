package trainer

import (
	"treepo/internal/device/backend"
	"treepo/internal/rollout/replica"
	"treepo/internal/sys/badinput"
	"treepo/internal/text/grammar"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

// Check returns what [Open] would refuse from the config's keys alone. It opens no model, data or connection.
func Check(c *config.Config) error {
	if err := c.Runnable(); err != nil {
		return badinput.Mark(err)
	}
	if _, err := backend.Parse(c.Trainer.Device); err != nil {
		return badinput.Errorf("trainer.device %w", err)
	}
	_, params := c.TrainSampling()
	if _, err := grammar.NewCompiler(byteVocabulary{}, []int32{0}).Compile(params.StructuredOutputs); err != nil {
		return badinput.Errorf("among the keys under actor_rollout_ref.rollout, %w", err)
	}
	scorer, err := reward.New(c.Rewards)
	if err != nil {
		return badinput.Mark(err)
	}
	scorer.Close()
	if addresses := c.ActorRolloutRef.Rollout.Replicas; len(addresses) > 0 {
		pool, err := replica.New(addresses, func(string, ...any) {})
		if err != nil {
			return badinput.Errorf("in actor_rollout_ref.rollout.replicas, the %w", err)
		}
		pool.Close()
	}
	return nil
}

// byteVocabulary lets a grammar be compiled, and so checked, with no tokenizer. Id 0 is EOS, and every other
// id is one byte.
type byteVocabulary struct{}

func (byteVocabulary) Size() int { return 257 }

func (byteVocabulary) TextBytes(id int32) string {
	if id == 0 {
		return ""
	}
	return string([]byte{byte(id - 1)})
}
