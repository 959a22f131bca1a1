package trainer

import (
	"context"
	"strings"
	"testing"
)

func TestARunThatWouldFillItsDiskSaysSoFirst(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var log strings.Builder
	_ = tiny(t).with("trainer.save_freq=1", "trainer.total_training_steps=100000000000000").try(ctx,
		watcher(func(line string) {
			if strings.HasPrefix(line, "step 1/") {
				cancel()
			}
			log.WriteString(line)
		}))
	contains(t, log.String(), "needs room for 100000000000000 more checkpoints")
}
