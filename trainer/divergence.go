package trainer

import (
	"context"
	"fmt"
	"math"

	"treepo/internal/data/runfolder"
	"treepo/internal/train/learner"
)

const (
	// An update that lowers a response's log-probs by ruinousShift nats per token counts as divergence.
	// A healthy update moves them by hundredths, and a uniform policy lies about 10 lower.
	ruinousShift = 5
	// AdamW moves a weight by about the learning rate, so ruinousRate leaves nothing of it. The log-probs
	// may not show that: activations that overflow make all tokens equally likely.
	ruinousRate = 1
)

// checkDivergence scores one of the step's responses on the updated weights. If they have diverged it marks next,
// which keeps the last sound checkpoint from being pruned. If they give logits that are not finite, it fails.
func (t *Trainer) checkDivergence(ctx context.Context, b batch, next *runfolder.State, m metrics) error {
	r := &b[0].trajectories[0]
	response := learner.Node{Parent: -1, Tokens: r.TokenIDs, Masks: b[0].masksOf(r)}
	path := learner.Tree{Prompt: b[0].prompt.IDs, Nodes: []learner.Node{response}}
	var shift runningStats
	err := t.roles.actor.Score(ctx, []learner.Tree{path}, temperature(t.config), func(token learner.Token) {
		if r.ResponseMask[token.Index] != 0 || math.IsNaN(float64(token.Logprob)) {
			shift.add(float64(r.Logprobs[token.Index] - token.Logprob))
		}
	})
	switch {
	case err != nil:
		return err
	case math.IsNaN(shift.mean()):
		return fmt.Errorf(
			"step %d: the weights have diverged, and give logits that are not finite, so they are not saved; %s",
			next.Step, t.checkpointer.divergenceHint())
	case next.DivergedAt == 0 && (shift.mean()*temperature(t.config) > ruinousShift ||
		m["actor/lr"] >= ruinousRate && m["actor/weights_changed"] > 0):
		next.DivergedAt = next.Step
		t.console.Notef("warning: step %d: the weights have diverged, "+
			"as an update at a learning rate of %g lowered a sampled response's log-probs by %.3g nats per token; %s",
			next.Step, m["actor/lr"], shift.mean(), t.checkpointer.divergenceHint())
	}
	return nil
}
