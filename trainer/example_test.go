package trainer_test

import (
	"context"
	"fmt"
	"os"

	"treepo/trainer"
	"treepo/trainer/config"
)

func Example() {
	folder, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(folder)

	// The arguments are those of "treepo train". These cut the nano recipe down to a second or so.
	c, _, err := config.Load([]string{
		"extends=countdown-nano", "nano.warmup_steps=1", "nano.warmup_batch_size=1",
		"data.train_batch_size=2", "data.val_max_samples=1", "data.max_response_length=8",
		"algorithm.filter_groups.enable=false", "trainer.total_training_steps=2",
		"trainer.default_local_dir=" + folder,
	}, nil)
	if err != nil {
		panic(err)
	}
	ctx := context.Background()
	t, err := trainer.Open(ctx, c, trainer.Options{})
	if err != nil {
		panic(err)
	}
	defer t.Close()
	if err := t.Run(ctx); err != nil {
		panic(err)
	}
	fmt.Println("updates:", t.Engine().Stats().WeightVersion)
	// Output: updates: 2
}
