package trainer_test

import (
	"context"
	"errors"
	"log"
	"os"

	"treepo/trainer"
	"treepo/trainer/config"
)

func Example() {
	c, notices, err := config.Load([]string{"examples/countdown-nano.yaml", "trainer.total_training_steps=3"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, notice := range notices {
		log.Print(notice)
	}
	ctx := context.Background()
	t, err := trainer.Open(ctx, c, trainer.Options{Log: os.Stderr})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(t.Run(ctx), t.Close()); err != nil {
		log.Fatal(err)
	}
}
