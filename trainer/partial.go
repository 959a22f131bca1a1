package trainer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"treepo/engine"
	"treepo/internal/data/runfolder"
	"treepo/trainer/config"
	"treepo/trainer/reward"
	"treepo/tree"
)

// partialRollouts keep more trees open than a step takes, and give it those that end first.
// The trees grow in rounds of so many tokens, and are counted only between rounds. So no clock, schedule or
// replica has a say in a batch. All that a run depends on is in its state's [runfolder.OpenGroups].
type partialRollouts struct {
	*collector
	config.Async
	results sync.Map      // of each open group's first trajectories, by seed. A resumed run scores them again
	owners  map[int64]int // each open group's rank among the growers, by seed
	dealt   int
}

const offPolicy = "training/off_policy/"

// samplingHash tells whether paused trees can go on under a config.
func samplingHash(c *config.Config) string {
	shape, params := c.TrainSampling()
	text, _ := json.Marshal([]any{shape, params, c.UsesSumPiSquared()}) // the config has only finite numbers
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

// take returns the oldest whole trees, as many as the loader deals at once, with their scores.
func (p *partialRollouts) take(ctx context.Context, next *runfolder.State, m metrics) (b batch, _ error) {
	if err := p.growTogether(ctx, p.refill(next, next.Step, m), next.Step, next.Step, m); err != nil {
		return nil, err
	}
	ctx, release := p.peers.local(ctx)
	defer release()
	var scoring errgroup.Group
	var taken []runfolder.OpenGroup
	var prompts []*prompt
	_, params := p.config.TrainSampling()
	next.Open.Groups = slices.DeleteFunc(next.Open.Groups, func(o runfolder.OpenGroup) bool {
		if o.Tree == nil || len(b) == p.loader.batchSize {
			return false
		}
		var g *group
		if p.owns(o) {
			g = newGroup(p.loader.prompts[o.Prompt], withOwnLogprobs(*o.Tree))
			known := p.knownResults(o.Partial.Seed)
			scoring.Go(func() error { return p.finish(ctx, g, known, params) })
		}
		p.forget(o)
		b, taken, prompts = append(b, g), append(taken, o), append(prompts, p.loader.prompts[o.Prompt])
		return true
	})
	if err := p.shareGroups(b, prompts, scoring.Wait()); err != nil {
		return nil, err
	}
	for i, o := range taken {
		b[i].youngest, b[i].oldest = next.Step-o.Ended, next.Step-o.Opened
	}
	return b, nil
}

// knownResults returns those of a group's trajectories that have been scored, which are its first ones.
func (p *partialRollouts) knownResults(seed int64) []reward.Result {
	results, _ := p.results.Load(seed)
	known, _ := results.([]reward.Result)
	return known
}

// owns reports whether this rank grows a group. The ranks take new groups in turn and keep them, and so their pages.
func (p *partialRollouts) owns(o runfolder.OpenGroup) bool {
	growers, own := p.growers()
	if _, dealt := p.owners[o.Partial.Seed]; !dealt {
		p.owners[o.Partial.Seed] = p.dealt % growers
		p.dealt++
	}
	return p.owners[o.Partial.Seed] == own
}

func (p *partialRollouts) forget(o runfolder.OpenGroup) {
	p.results.Delete(o.Partial.Seed)
	delete(p.owners, o.Partial.Seed)
}

// shareOpen gives all ranks the groups that one has grown, by their places in open. It takes this rank's failure.
func (p *partialRollouts) shareOpen(open []runfolder.OpenGroup, grown []int, failure error) error {
	own := map[int]runfolder.OpenGroup{}
	for _, i := range grown {
		own[i] = open[i]
	}
	all, err := gather(p.peers, p.peers.Group, own, failure)
	for _, groups := range all {
		for i, o := range groups {
			open[i] = o
		}
	}
	return err
}

// withOwnLogprobs returns a tree whose log-probs can change while an earlier state keeps t.
func withOwnLogprobs(t tree.Tree) tree.Tree {
	t.Nodes, t.Trajectories = slices.Clone(t.Nodes), slices.Clone(t.Trajectories)
	for i := range t.Nodes {
		t.Nodes[i].Logprobs = slices.Clone(t.Nodes[i].Logprobs)
	}
	for i := range t.Trajectories {
		t.Trajectories[i].Logprobs = slices.Clone(t.Trajectories[i].Logprobs)
	}
	return t
}

// age counts the steps from a group's first tokens to one that trains on it, both included.
func age(o runfolder.OpenGroup, step int) int {
	if o.Opened == 0 {
		return 0
	}
	return step - o.Opened + 1
}

// refill drops the groups that are too old for a step, and draws new ones. It returns those that may grow,
// as a part of a list that is next's own.
func (p *partialRollouts) refill(next *runfolder.State, step int, m metrics) []runfolder.OpenGroup {
	open := &next.Open
	open.Sampling = samplingHash(p.config)
	m[offPolicy+"evicted_samples"] += 0
	open.Groups = slices.DeleteFunc(slices.Clone(open.Groups), func(o runfolder.OpenGroup) bool {
		if p.Wait || age(o, step) <= p.MaxAge {
			return false
		}
		m[offPolicy+"evicted_samples"]++
		p.forget(o)
		return true
	})
	size := p.loader.batchSize + int(p.ExtraBatches*float64(p.loader.batchSize))
	for len(open.Groups) < size {
		for _, prompt := range p.loader.nextPlaces(next) {
			key := stream(seedOr(p.config, p.config.ActorRolloutRef.Rollout.Seed), streamOpenGroup, open.Drawn)
			o := runfolder.OpenGroup{Prompt: prompt, Partial: tree.Partial{Seed: key.Seed()}}
			open.Groups, open.Drawn = append(open.Groups, o), open.Drawn+1
		}
	}
	return open.Groups[:size]
}

// ready reports whether a step can take its groups.
func (p *partialRollouts) ready(open []runfolder.OpenGroup, step int) bool {
	whole := 0
	for _, o := range open {
		if o.Tree != nil {
			whole++
		} else if p.Wait && age(o, step) >= p.MaxAge {
			return false
		}
	}
	return whole >= p.loader.batchSize
}

// growTogether is grow on all ranks, which share their groups after each round.
func (p *partialRollouts) growTogether(ctx context.Context, open []runfolder.OpenGroup, now, due int, m metrics) error {
	ctx, release := p.peers.local(ctx)
	defer release()
	round := func(ctx context.Context, r engine.RolloutRequest, grown []int, use func(engine.Rollout)) (err error) {
		failure := p.sampling(ctx, func() {
			if grown != nil {
				err = p.source.rollout(ctx, r, use)
			}
		})
		return p.shareOpen(open, grown, cmp.Or(err, failure))
	}
	rounds, rewards := p.grow(ctx, round, open, now, due, m)
	return cmp.Or(p.peers.agree(rewards), rounds)
}

// A roundFunc grows the trees of a request, which are those at some places among the open groups.
type roundFunc func(ctx context.Context, r engine.RolloutRequest, places []int, use func(engine.Rollout)) error

// grow runs rounds until step number due can take its groups. now is the step whose weights draw the tokens.
// It scores each tree as it ends, and returns the failures of sampling and of rewards apart. Either ends the rounds.
func (p *partialRollouts) grow(
	ctx context.Context, round roundFunc, open []runfolder.OpenGroup, now, due int, m metrics,
) (err, rewards error) {
	scoring, ctx := errgroup.WithContext(ctx)
	m[offPolicy+"rounds"] += 0
	for err == nil && !p.ready(open, due) {
		m[offPolicy+"rounds"]++
		request, growing := p.nextRound(open)
		err = round(ctx, request, growing, func(r engine.Rollout) {
			o := &open[growing[r.Index]]
			if o.Opened == 0 {
				o.Opened = now
			}
			if r.Partial != nil {
				o.Partial = *r.Partial
				return
			}
			o.Ended, o.Tree, o.Partial = now, &r.Tree, tree.Partial{Seed: r.Seed}
			if prompt := p.loader.prompts[o.Prompt]; prompt.ruled {
				scoring.Go(func() error {
					known := p.knownResults(r.Seed)
					results, err := p.score(ctx, prompt, r.Texts()[len(known):])
					if err == nil {
						p.results.Store(r.Seed, slices.Concat(known, results))
					}
					return err
				})
			}
		})
	}
	return err, scoring.Wait()
}

func (p *partialRollouts) nextRound(open []runfolder.OpenGroup) (r engine.RolloutRequest, growing []int) {
	r.Tree, r.Sampling = p.config.TrainSampling()
	r.SumPiSquared, r.PauseAfter = p.config.UsesSumPiSquared(), p.RoundTokens
	var prompts []*prompt
	for i, o := range open {
		if o.Tree == nil && p.owns(o) {
			prompt := p.loader.prompts[o.Prompt]
			growing, prompts = append(growing, i), append(prompts, prompt)
			r.Prompts, r.Resume = append(r.Prompts, prompt.ids), append(r.Resume, o.Partial)
		}
	}
	if r.Tree.Growth == tree.Adaptive {
		r.Reward = func(ctx context.Context, i int, texts []string) ([]float64, error) {
			results, err := p.scoreForGrowth(ctx, prompts[i], texts) // the rule asks only about its first round
			if err == nil {
				p.results.Store(r.Resume[i].Seed, results)
			}
			return reward.Scores(results), err
		}
	}
	return r, growing
}

// growAhead grows the next step's trees on the present weights: on replicas during the update, and else now.
// Call wait after the update, with its error; until then the open groups of next are not the caller's.
func (p *partialRollouts) growAhead(
	ctx context.Context, next *runfolder.State, m metrics,
) (wait func(update error) error, err error) {
	if p == nil || !p.Overlap {
		return func(error) error { return nil }, nil
	}
	now := next.Step
	open := p.refill(next, now+1, m)
	replicas, remote := p.source.(replicaSource)
	if !remote {
		defer m.time("gen")()
		return func(error) error { return nil }, p.growTogether(ctx, open, now, now+1, m)
	}
	var places []int // those that rank 0 grows
	if p.peers.Rank == 0 {
		for i := range open {
			places = append(places, i)
		}
		err = replicas.push(ctx)
	}
	if err := p.peers.agree(err); err != nil {
		return nil, err
	}
	round := func(ctx context.Context, r engine.RolloutRequest, _ []int, use func(engine.Rollout)) error {
		return replicas.pool.Rollout(ctx, r, use)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done, own := make(chan error), metrics{}
	go func() {
		var rounds, rewards error
		if places != nil {
			rounds, rewards = p.grow(ctx, round, open, now, now+1, own)
		}
		done <- cmp.Or(rewards, rounds)
	}()
	return func(update error) error {
		defer cancel()
		defer m.time("gen")()
		if update != nil {
			cancel()
		}
		err := <-done
		m.add(own)
		if update == nil {
			err = p.shareOpen(open, places, err)
		}
		if err != nil {
			err = errors.Join(err, errors.New("a resumed run grows the missing trees on newer weights, "+
				"so it differs from one that had not stopped"))
		}
		return err
	}, nil
}

// describeStaleness adds verl's figures, with each trajectory counted as old as its tree.
func (b batch) describeStaleness(stats summary) {
	for _, g := range b {
		for range g.trajectories {
			stats.of(offPolicy + "trajectory_spans").add(float64(g.oldest - g.youngest + 1))
			stats.of(offPolicy + "trajectory_staleness").add(float64(g.youngest))
			stats.of(offPolicy + "trajectory_staleness_worst").add(float64(g.oldest))
		}
	}
}
