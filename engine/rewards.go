package engine

import (
	"fmt"

	"treepo/tree"
)

// A scoredRound is a reward's answer for a group that waits for it.
type scoredRound struct {
	group   *group
	rewards []float64
	err     error
}

// startRewards calls the request's reward for each round that is ready, off the loop's goroutine.
func (e *Engine) startRewards(req *request) {
	for _, g := range req.unscored {
		if !req.ended() {
			go e.score(g, tree.Tree{Trajectories: g.grower.Unscored()}.Texts())
		}
	}
	req.unscored = nil
}

func (e *Engine) score(g *group, texts []string) {
	req, r := g.request, scoredRound{group: g}
	r.err = contain(func() (err error) {
		r.rewards, err = req.reward(req.ctx, g.index, texts)
		return err
	})
	if r.err == nil && len(r.rewards) != len(texts) {
		r.err = fmt.Errorf("the reward gave %d scores for %d texts; give one for each", len(r.rewards), len(texts))
	}
	select {
	case e.scored <- r:
	case <-e.runner.Stopped():
	}
}

func (e *Engine) takeRewards(r scoredRound) {
	req := r.group.request
	if r.err == nil && !req.ended() {
		r.err = contain(func() error {
			r.group.partial.Rewards = append(r.group.partial.Rewards, r.rewards...)
			r.group.advance(nil)
			return nil
		})
	}
	if r.err != nil {
		req.fail(r.err)
	}
	e.scheduler.DropEnded()
	e.deliver()
}
