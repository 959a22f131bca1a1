package trainer

import (
	"context"
	"slices"

	"treepo/internal/train/learner"
	"treepo/trainer/prime"
)

// filterPrime keeps the groups of an oversampled round that PRIME prefers.
func (c *collector) filterPrime(b batch, m metrics, round int) batch {
	var acc runningStats
	groups := make([]prime.Group, len(b))
	for i, g := range b {
		for _, r := range g.trajectories {
			groups[i].Acc, groups[i].Longest = append(groups[i].Acc, r.acc), max(groups[i].Longest, len(r.TokenIDs))
			acc.add(r.acc)
		}
	}
	m["acc"] += (acc.mean() - m["acc"]) / float64(round+1)
	var kept batch
	for _, i := range c.config.PrimeFilter().Keep(groups, roundSize(c.config)) {
		kept = append(kept, b[i])
	}
	return kept
}

// A primeBatch is a step's responses, with their log-probs under PRIME's implicit reward model and its reference.
type primeBatch struct {
	trajectories []*trajectory
	paths        []learner.Path
	groups       []int // of each response

	reference, current [][]float32 // log-probs
}

func newPrimeBatch(b batch) *primeBatch {
	a := &primeBatch{trajectories: b.trajectories()}
	for i, g := range b {
		for _, r := range g.trajectories {
			a.paths = append(a.paths, learner.Path{Prompt: g.prompt.IDs, Response: r.TokenIDs})
			a.groups = append(a.groups, i)
			a.reference = append(a.reference, make([]float32, len(r.TokenIDs)))
			a.current = append(a.current, make([]float32, len(r.TokenIDs)))
		}
	}
	return a
}

// fill returns a callback for a pass over f that stores each path's log-probs.
func fill(logprobs [][]float32, f *learner.Forest) func(learner.Token) {
	return func(token learner.Token) { logprobs[f.PathOf(token)][token.Index] = token.Logprob }
}

func (a *primeBatch) response(i int) prime.Response {
	r := prime.Response{Acc: a.trajectories[i].acc}
	for t, mask := range a.trajectories[i].ResponseMask {
		if mask != 0 {
			r.Q = append(r.Q, float64(a.current[i][t])-float64(a.reference[i][t]))
		}
	}
	return r
}

func (a *primeBatch) all() []prime.Response {
	all := make([]prime.Response, len(a.trajectories))
	for i := range all {
		all[i] = a.response(i)
	}
	return all
}

// members sums list(i) for each response i, and returns the sums by group, and their mean over the batch.
func (a *primeBatch) members(list func(i int) []float64) (groups [][]prime.Member, mean float64) {
	groups = make([][]prime.Member, a.groups[len(a.groups)-1]+1)
	for i, g := range a.groups {
		sum := prime.Response{Q: list(i)}.Sum()
		groups[g], mean =
			append(groups[g], prime.Member{Sum: sum, Acc: a.trajectories[i].acc}), mean+sum/float64(len(a.groups))
	}
	return groups, mean
}

// setRewards sets the process rewards from the current log-probs, and reports their accuracy as NAME+suffix.
func (a *primeBatch) setRewards(p prime.Process, m metrics, suffix string) {
	all := a.all()
	rewards := p.Rewards(all)
	groups, mean := a.members(func(i int) []float64 { return rewards[i] })
	m["reward_model/dpo_acc"+suffix], m["reward_model/dpo_acc_abs"+suffix] = prime.Accuracy(groups)
	m["reward_model/reward"] = mean
	_, m["reward_model/raw_reward"] = a.members(func(i int) []float64 { return all[i].Q })
	for i, r := range a.trajectories {
		r.tokenRewards = make([]float64, len(r.TokenIDs))
		for t, mask := range r.ResponseMask {
			if mask != 0 {
				r.tokenRewards[t], rewards[i] = rewards[i][0], rewards[i][1:]
			}
		}
	}
}

// computeProcessRewards trains PRIME's reward model and scores with it, in the order of reward_model.model.update,
// and estimates the advantages again. Without that model it does nothing.
func (r *roles) computeProcessRewards(ctx context.Context, b batch, step int, m metrics) error {
	if r.implicit == nil {
		return nil
	}
	if err := r.runImplicit(ctx, newPrimeBatch(b), step, m); err != nil {
		return err
	}
	return r.estimate(b, m)
}

func (r *roles) runImplicit(ctx context.Context, a *primeBatch, step int, m metrics) error {
	defer m.time("reward_model")()
	order, process := r.config.Prime.Update, r.config.PrimeProcess()
	whole := learner.NewForest(a.paths)
	score := func() error {
		err := r.implicit.Score(ctx, whole.Trees, 1, fill(a.current, whole))
		a.setRewards(process, m, "")
		return err
	}
	if err := r.implicitReference.Score(ctx, whole.Trees, 1, fill(a.reference, whole)); err != nil {
		return err
	}
	scored := order == "none" || order == "reverse" || r.config.Prime.LossType != string(prime.CrossEntropy)
	if scored {
		if err := score(); err != nil {
			return err
		}
	}
	if order == "none" {
		return nil
	}
	if err := r.updateImplicit(ctx, a, scored, step, m); err != nil {
		return err
	}
	a.setRewards(process, m, "_before")
	if order == "before" {
		return score()
	}
	return nil
}

// updateImplicit trains the implicit reward model, and leaves in a.current each response's log-probs from just before
// its own optimizer step. scored says that a.current holds the present weights' log-probs already.
func (r *roles) updateImplicit(ctx context.Context, a *primeBatch, scored bool, step int, m metrics) error {
	p := &r.config.Prime
	loss := prime.Loss{Type: prime.LossType(p.LossType), Beta: p.BetaTrain}
	before, _ := a.members(func(i int) []float64 { return a.response(i).Q })
	o := r.newOptimizer(implicitName, p.Optim, p.GradClip, step, step-1)
	m["rm/lr"] = o.Rate
	minis := slices.Collect(slices.Chunk(a.paths, p.MiniBatchSize))
	return o.update(ctx, r.implicit, len(minis), m, func(u *learner.Update, mini int) (metrics, error) {
		f, first := learner.NewForest(minis[mini]), mini*p.MiniBatchSize
		// Each token's gradient depends on its whole response, so a forward pass must come first.
		if first > 0 || !scored {
			if err := u.Score(f.Trees, 1, fill(a.current[first:], f)); err != nil {
				return nil, err
			}
		}
		total, grads := 0.0, make([]float64, len(minis[mini]))
		for i := range grads {
			term, grad := loss.Term(a.response(first+i), before[a.groups[first+i]])
			total += term / float64(len(grads))
			grads[i] = grad / float64(len(grads))
		}
		err := u.Backward(f.Trees, 1, pathLoss(f, a.trajectories[first:], grads))
		return metrics{"reward_model/dpo_loss": total}, err
	})
}

// pathLoss gives each sampled token the gradient of its path.
func pathLoss(f *learner.Forest, trajectories []*trajectory, grads []float64) learner.Loss {
	return func(token learner.Token) (dLogprob, _ float64) {
		if i := f.PathOf(token); trajectories[i].ResponseMask[token.Index] != 0 {
			return grads[i], 0
		}
		return 0, 0
	}
}
