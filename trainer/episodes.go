package trainer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/tidwall/gjson"

	"treepo/engine"
	"treepo/internal/model/runner"
	"treepo/internal/text"
	"treepo/sampling"
	"treepo/trainer/agent"
	"treepo/tree"
)

// A turnSampler is the actor, as the agent loop sees it.
type turnSampler struct {
	source  rolloutSource
	folder  *runner.Folder
	request engine.RolloutRequest // with no prompt and no tree
	chat    text.ChatOptions
}

func (s turnSampler) Sample(
	ctx context.Context, prompt []int32, shape tree.Options, seed int64,
) (t tree.Tree, _ error) {
	r := s.request
	r.Prompts, r.Tree, r.Sampling.Seed = [][]int32{prompt}, shape, &seed
	err := s.source.rollout(ctx, r, func(grown engine.Rollout) { t = grown.Tree })
	return t, err
}

func (s turnSampler) Continuation(last int32, messages []byte) ([]int32, error) {
	ids, err := s.folder.Tokenizer.Continuation(last, s.folder.EOS, messages, s.chat)
	if err != nil {
		return nil, badInputf("the results of tools cannot be added to a chat: %w", err)
	}
	return ids, nil
}

func (s turnSampler) Spell(ids []int32) []string { return s.folder.Tokenizer.Spell(ids, true) }

// growEpisodes returns the tree of a prompt that has tools. request is that of the prompts that have none.
func (c *collector) growEpisodes(
	ctx context.Context, p *prompt, request engine.RolloutRequest, seed int64,
) (*group, error) {
	limits, shape, policy := &c.config.ActorRolloutRef.Rollout.MultiTurn, request.Tree, request.Tree.Policy()
	model := turnSampler{c.source, c.folder, request, text.ChatOptions{Tools: agent.Schemas(p.tools)}}
	if variables := c.config.Data.ApplyChatTemplateKwargs; variables != nil {
		model.chat.Variables, _ = json.Marshal(variables) // the prompts were made with them
	}
	loop := agent.Loop{
		Model: model, Tools: p.tools, Format: cmp.Or(limits.Format, string(c.folder.Tokenizer.Abilities().Format)),
		MaxAssistantTurns: limits.MaxAssistantTurns, MaxUserTurns: limits.MaxUserTurns,
		MaxParallelCalls: limits.MaxParallelCalls, MaxResultLength: limits.MaxToolResponseLength,
		TruncateSide: limits.ToolResponseTruncateSide,
		Share:        policy != nil && c.config.ActorRolloutRef.Rollout.InferMode == "tree",
	}
	if policy == nil {
		policy = tree.Options{Growth: tree.Independent}.Policy()
	}
	shape, err := shape.ResolveFor(policy, math.MaxInt, 0)
	if err != nil {
		return nil, badInputf("among the keys under actor_rollout_ref.rollout, %w", err)
	}
	// Prompts under one seed must not share their environments' noise.
	task := agent.Task{Seed: int64(sampling.RootKey(seed, p.ids) >> 11), ExtraInfo: p.task.ExtraInfo}
	episodes, err := loop.Grow(ctx, p.ids, task, shape, policy)
	if errors.Is(err, agent.ErrReplay) {
		return nil, badInputf("%s: %w; make it follow its seed, or set actor_rollout_ref.rollout.infer_mode=vanilla",
			p.where, err)
	} else if err != nil {
		return nil, err
	}
	g := newGroup(p, episodes.Tree)
	g.tools = episodes.Counts
	for i := range g.trajectories {
		r := &g.trajectories[i]
		r.outcome = &episodes.Outcomes[i]
		if err := c.scoreEpisode(ctx, p, r); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// scoreEpisode gives the reward what verl's gets: the whole response, and more in extra_info.
func (c *collector) scoreEpisode(ctx context.Context, p *prompt, r *trajectory) error {
	if !p.ruled {
		return nil
	}
	own, info := *p, map[string]any{}
	for name, value := range gjson.ParseBytes(p.task.ExtraInfo).Map() {
		info[name] = json.RawMessage(value.Raw)
	}
	info["num_turns"], info["tool_rewards"] = r.outcome.NumTurns, append([]float64{}, r.outcome.ToolRewards...)
	var err error
	own.task.ExtraInfo, err = json.Marshal(info)
	if err != nil {
		return badInputf("%s: a tool's reward is not finite: %w", p.where, err)
	}
	results, err := c.score(ctx, &own, []string{r.Text})
	if err == nil {
		c.pay(r, results[0])
	}
	return err
}

// describeEpisodes adds the figures of a round's episodes, under a prefix. It returns the first failure that ended one.
func (b batch) describeEpisodes(prefix string, m metrics) (lost error) {
	var total agent.Counts
	stats, ended := summary{}, 0
	for _, g := range b {
		total.Add(g.tools)
		for _, r := range g.trajectories {
			if o := r.outcome; o != nil {
				stats.of("num_turns").add(float64(o.NumTurns))
				stats.of("timing_s/agent_loop/generate_sequences").add(o.SamplingSeconds)
				stats.of("timing_s/agent_loop/tool_calls").add(o.ToolSeconds)
				lost, ended = cmp.Or(lost, o.Lost), ended+int(oneIf(o.Lost != nil))
			}
		}
	}
	if len(stats) == 0 {
		return nil
	}
	for name, s := range stats {
		if prefix == "" || name == "num_turns" {
			m[prefix+name+"/mean"], m[prefix+name+"/min"], m[prefix+name+"/max"] = s.mean(), s.min, s.max
		}
	}
	for name, count := range map[string]int{
		"calls": total.Calls, "replayed_calls": total.Replayed, "failures": total.Failed, "timeouts": total.TimedOut,
		"truncated": total.Truncated, "dropped_calls": total.Dropped, "lost_episodes": ended,
	} {
		m[prefix+"tools/"+name] += float64(count)
	}
	return lost
}
