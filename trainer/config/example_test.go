package config_test

import (
	"fmt"
	"log"

	"treepo/trainer/config"
)

func ExampleLoad() {
	c, notices, err := config.Load([]string{
		"actor_rollout_ref.model.path=Qwen/Qwen2.5-3B",
		"data.train_files=[a.parquet,b.parquet]",
		"algorithm.adv_estimator=grpo",
		"actor_rollout_ref.rollout.n=8",
		"trainer.balance_batch=true",
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Data.TrainFiles, c.Runnable())
	fmt.Println(notices[0])
	// Output:
	// [a.parquet b.parquet] <nil>
	// these keys have no effect in this run: trainer.balance_batch
}
