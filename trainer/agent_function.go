package trainer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"runtime"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"treepo/engine"
	"treepo/internal/rollout/episode"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/pyworker"
	"treepo/internal/train/report"
	"treepo/sampling"
	"treepo/server"
	"treepo/trainer/agent"
	"treepo/trainer/reward"
	"treepo/tree"
)

// An agentFunction is a user's agent, and the server on loopback that records what it asks of the actor.
type agentFunction struct {
	pool     *pyworker.Pool
	key      string // of the server
	episodes *episode.Store
	server   *server.Server
	url      string
	context  int // most tokens in a call's prompt and response
}

func (c *collector) openFunction(ctx context.Context) (err error) {
	a := &c.config.ActorRolloutRef.Rollout.Agent
	f := &agentFunction{key: rand.Text()}
	f.pool, err = pyworker.Open(ctx, pyworker.Options{
		Python: a.Python, Path: a.FunctionPath, Name: a.FunctionName, Workers: a.NumWorkers,
		Limit: seconds(a.FunctionTimeout), Env: []string{"OPENAI_API_KEY=" + f.key}, Log: c.console,
	})
	if err != nil {
		return badinput.Errorf("%s does not load: %w; check actor_rollout_ref.rollout.agent.function.path and .name, "+
			"and that agent.python, now %s, has its packages", a.FunctionPath, err, a.Python)
	}
	c.function = f
	return nil
}

func (f *agentFunction) serve(e *engine.Engine, context int, log *report.Console) (err error) {
	o := server.DefaultOptions()
	o.APIKey, o.Log, o.AnyModelName = f.key, log, true
	o.Tree = tree.Plain(1, -1)
	f.server, err = server.New(e, o)
	if err != nil {
		return err
	}
	f.episodes = episode.StoreOf(f.server).Unlimited() // agent.num_workers bounds the open episodes
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("the agent needs a port on loopback: %w", err)
	}
	f.url, f.context = "http://"+listener.Addr().String(), context
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), e.Info().Threads+2)) // the compute threads spin
	go f.server.Serve(listener)                                        //nolint:errcheck // the agent's calls would fail
	return nil
}

func (f *agentFunction) close() {
	f.pool.Close()
	if f.server != nil {
		soon, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = f.server.Shutdown(soon) // only an agent that was killed can have left a request
	}
}

// A played episode is what one call of the function did.
type played struct {
	leaves  []*episode.Call
	result  reward.Result
	outcome agent.Outcome
}

// play runs the function once. If that fails, the episode is lost. It has no leaves if the model cannot be to blame.
func (c *collector) play(ctx context.Context, p *prompt, o episode.Options) (e played, err error) {
	f := c.function
	id, _, _ := f.episodes.Open(o) // the store has no limit
	record := f.episodes.Get(id)
	row := map[string]any{
		"prompt": json.RawMessage(p.source.Messages), "data_source": p.task.DataSource,
		"ground_truth": p.task.GroundTruth, "extra_info": p.task.ExtraInfo,
	}
	if p.source.Messages == nil {
		row["prompt"] = p.source.Text
	}
	value, lost := f.pool.Call(ctx, map[string]any{"base_url": f.url + "/v1/episodes/" + id + "/v1", "row": row})
	f.episodes.Close(id) // unless the function has, by posting a reward
	if !errors.Is(lost, pyworker.ErrUnavailable) {
		e.leaves = record.Leaves()
	}
	for _, leaf := range e.leaves {
		e.outcome.NumTurns = max(e.outcome.NumTurns, 2*len(leaf.Chain()))
	}
	if lost == nil && len(e.leaves) == 0 {
		lost = errors.New("the function made no call to its base_url")
	}
	if lost != nil {
		e.outcome.Lost, e.result = lost, lostResult(lost)
		return e, ctx.Err()
	}
	last, returned := e.leaves[len(e.leaves)-1], gjson.ParseBytes(value)
	if posted := record.Reward(); posted != nil {
		e.result, err = postedResult(*posted, value)
		if err != nil {
			return e, badinput.Errorf("%s: %w", p.where, err)
		}
		return e, nil
	}
	if returned.Type != gjson.String && returned.Type != gjson.Null {
		e.result, err = reward.ParseResult(value)
		if err != nil {
			return e, badinput.Errorf("%s: the agent's function: %w, or the answer as a text", p.where, err)
		}
		return e, nil
	}
	if returned.Type == gjson.Null {
		returned.Str = last.Content
	}
	results, err := c.score(ctx, p, []string{returned.Str})
	if err == nil {
		e.result = results[0]
	}
	return e, err
}

// postedResult is the result of a function that has posted a reward to its episode, and then returned a value.
func postedResult(posted float64, value json.RawMessage) (reward.Result, error) {
	returned, err := reward.ParseResult(value)
	switch {
	case err != nil: // it returned no reward
		return reward.Result{Score: posted, Acc: posted, AccIsScore: true, NoAnswers: true}, nil //nolint:nilerr
	case returned.Score != posted:
		return returned, fmt.Errorf("the agent's function posted the reward %v, but returned %v; give only one",
			posted, returned.Score)
	}
	return returned, nil
}

// playGroup returns the tree of a prompt's episodes. One that has several leaves gives each its reward.
func (c *collector) playGroup(ctx context.Context, p *prompt, r engine.RolloutRequest, seed int64) (*group, error) {
	episodes := make([]played, r.Tree.MaxWidth)
	all, ctx := errgroup.WithContext(ctx)
	for i := range episodes {
		o := episode.Options{
			Seed: sampling.RootKey(seed, p.ids).Child(i).Seed(), Sampling: &r.Sampling,
			MaxTokens: c.function.context,
		}
		all.Go(func() (err error) {
			episodes[i], err = c.play(ctx, p, o)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	var leaves []*episode.Call
	var owners []*played
	for i := range episodes {
		for _, leaf := range episodes[i].leaves {
			leaves, owners = append(leaves, leaf), append(owners, &episodes[i])
		}
	}
	own := *p
	ids, t, err := episode.Tree(leaves, func(ids []int32) []string { return c.folder.Tokenizer.Spell(ids, true) })
	if err != nil {
		return nil, badinput.Errorf("%s: %w", p.where, err)
	}
	if ids != nil {
		own.ids = ids
	}
	g := newGroup(&own, t)
	for _, e := range episodes {
		if len(e.leaves) == 0 {
			g.excluded = append(g.excluded, e.outcome.Lost.Error())
		}
	}
	for i, e := range owners {
		r := &g.trajectories[i]
		r.result, r.score, r.outcome = e.result, e.result.Score, &e.outcome
		r.extra = i+1 < len(owners) && owners[i+1] == e
	}
	for i, leaf := range leaves {
		for _, call := range leaf.Chain() {
			start := call.PromptLength() - len(own.ids)
			if err := c.replayMasks(g, i, start, call.Response, call.Constraint); err != nil {
				return nil, err
			}
		}
	}
	return g, nil
}
