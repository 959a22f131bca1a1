package trainer

import (
	"context"
	"fmt"
	"math"
	"slices"

	"treepo/internal/sys/badinput"
	"treepo/internal/train/report"
	"treepo/trainer/agent"
	"treepo/trainer/reward"
)

// An episode can fail in two ways.
//
// It is lost if what the model wrote may have caused the failure: the agent's function raised after a reply, a tool
// died in a call, or a user's reward ran out of time. It stays in its group and ranks last, so that breaking things
// never pays.
//
// It is excluded if the model cannot be to blame, as when a tool's server was already down. It is then not in its
// group's tree at all, so no loss, baseline or metric sees it.

const (
	// minGroupSize is the fewest episodes that a group needs for a baseline, once others have been excluded.
	minGroupSize = 2
	// brokenToolEpisodes is how many episodes of a round must fail, with no call succeeding, to stop the run.
	brokenToolEpisodes = 8
)

func lostResult(cause error) reward.Result {
	return reward.Result{Lost: true, Why: cause.Error(), AccIsScore: true, NoAnswers: true}
}

// failures sum up how the episodes of a round or of a validation ended. A single turn counts as an episode.
type failures struct {
	finished       int
	lost, excluded []string // their causes
	broken         int      // of the failed episodes, those that a tool or the agent's function ended
	tools          agent.Counts
}

func (b batch) failures() (f failures) {
	for _, g := range b {
		f.excluded, f.broken = append(f.excluded, g.excluded...), f.broken+len(g.excluded)
		f.tools.Add(g.tools)
		for _, r := range g.trajectories {
			switch {
			case r.extra:
			case !r.result.Lost:
				f.finished++
			default:
				f.lost = append(f.lost, r.result.Why)
				f.broken += int(oneIf(r.outcome != nil && r.outcome.Lost != nil))
			}
		}
	}
	return f
}

// dropFailed reports the failures of a round, and removes the groups that exclusions have left with fewer than
// least episodes. It fails if nothing can be learnt or measured. when names the round in messages.
func (c *collector) dropFailed(b batch, when string, least int) (batch, error) {
	f := b.failures()
	causes := slices.Concat(f.lost, f.excluded)
	if len(causes) == 0 {
		return b, nil
	}
	b = slices.DeleteFunc(b, func(g *group) bool {
		left := batch{g}.failures()
		return len(g.excluded) > 0 && left.finished+len(left.lost) < least
	})
	total := f.finished + len(causes)
	counts := fmt.Sprintf("%s: %d of %d episodes", when, len(causes), total)
	switch cause, useless := report.Printable(causes[0]), b.failures().finished == 0; {
	case useless && f.broken == 0:
		return nil, badinput.Errorf("%s got no reward: %s; make the reward faster, or raise rewards.timeout", counts, cause)
	case useless && c.function != nil:
		return nil, badinput.Errorf("%s failed, such as by: %s; correct the agent's function, "+
			"and have it return a low reward for a reply that it cannot use", counts, cause)
	case useless, f.tools.Calls > 0 && f.tools.Failed == f.tools.Calls && f.broken >= brokenToolEpisodes:
		return nil, badinput.Errorf("%s failed in a tool, such as by: %s; correct or restart the tool, "+
			"or raise actor_rollout_ref.rollout.multi_turn.tool_timeout if it is only slow", counts, cause)
	}
	if len(f.lost) > 0 {
		c.console.Notef("%s: %d of %d episodes were lost and get the lowest score, such as by: %s",
			when, len(f.lost), total, report.Printable(f.lost[0]))
	}
	if len(f.excluded) > 0 {
		c.console.Notef("%s: %d of %d episodes failed through no fault of the model and are left out, such as by: %s",
			when, len(f.excluded), total, report.Printable(f.excluded[0]))
	}
	return b, nil
}

// rankLostLast lowers the figures of each lost response to the lowest among the finished responses of its data
// source. Its own group would not do: that may have no other response, and some estimators compare across groups.
func (b batch) rankLostLast() {
	type figures struct{ score, acc, reward float64 }
	const anySource = "\x00"
	lowest := map[string]figures{}
	for _, g := range b {
		for _, r := range g.trajectories {
			for _, source := range []string{g.prompt.task.DataSource, anySource} {
				low, seen := lowest[source]
				if !seen {
					low = figures{math.Inf(1), math.Inf(1), math.Inf(1)}
				}
				if !r.result.Lost {
					lowest[source] = figures{
						min(low.score, r.result.Score), min(low.acc, r.result.Acc), min(low.reward, r.reward()),
					}
				}
			}
		}
	}
	for _, g := range b {
		low, found := lowest[g.prompt.task.DataSource]
		if !found {
			low, found = lowest[anySource]
		}
		for i := range g.trajectories {
			if r := &g.trajectories[i]; found && r.result.Lost {
				r.result.Score, r.result.Acc = min(r.result.Score, low.score), min(r.result.Acc, low.acc)
				onTheWay := r.reward() - r.score
				r.score, r.acc, r.early = min(r.score, low.reward-onTheWay), r.result.Acc, nil
			}
		}
	}
}

// settleValidation gives the groups of a validation their final scores, and adds the figures of their failures.
// It returns the groups that are left to measure.
func (c *collector) settleValidation(ctx context.Context, b batch, m metrics) (batch, error) {
	if count := b.timeouts(); count > 0 {
		m["val-aux/timeouts"] = count
	}
	b.describeEpisodes("val-aux/", m)
	b, err := c.dropFailed(b, "validation", 1)
	if err != nil {
		return nil, err
	}
	if err := c.scoreUnruled(ctx, b); err != nil {
		return nil, err
	}
	b.rankLostLast()
	return b, nil
}
