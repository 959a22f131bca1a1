package trainer

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	"treepo/engine"
	"treepo/internal/model/runner"
	"treepo/internal/sys/badinput"
	"treepo/internal/text"
	"treepo/internal/text/toolcall"
	"treepo/internal/train/report"
	"treepo/sampling"
	"treepo/trainer/agent"
	"treepo/tree"
)

// A turnSampler is the actor, as the agent loop sees it.
type turnSampler struct {
	source  rolloutSource
	folder  *runner.Folder
	request engine.RolloutRequest // with no prompt and no tree
	opening []json.RawMessage     // the prompt's messages
	chat    text.ChatOptions
	parser  text.ParserOptions
}

func (s turnSampler) Sample(
	ctx context.Context, prompt []int32, shape tree.Options, seed int64,
) (t tree.Tree, _ error) {
	r := s.request
	r.Prompts, r.Tree, r.Sampling.Seed = [][]int32{prompt}, shape, &seed
	err := s.source.rollout(ctx, r, func(grown engine.Rollout) { t = grown.Tree })
	return t, err
}

func (s turnSampler) ReadCalls(before, turn []int32, end tree.FinishReason) []toolcall.Call {
	parser := s.folder.Tokenizer.AnswerParser(before, s.parser)
	return engine.FeedAnswer(&parser, s.folder.Tokenizer.AnswerText(turn, s.folder.EOS), end).Calls
}

func (s turnSampler) Continuation(last int32, chat, results []json.RawMessage) (ids []int32, _ error) {
	before, _ := json.Marshal(slices.Concat(s.opening, chat)) // they are all JSON
	after, _ := json.Marshal(results)
	plain, err := text.PlainMessages(before)
	if err == nil {
		ids, err = s.folder.Tokenizer.EncodeContinuation(last, s.folder.EOS, plain, after, s.chat)
	}
	if err != nil {
		return nil, badinput.Errorf("the results of tools cannot be added to a chat: %w", err)
	}
	return ids, nil
}

func (s turnSampler) Spell(ids []int32) []string { return s.folder.Tokenizer.Spell(ids, true) }

// anyQuestion stands for the messages of a prompt that was not made from any.
const anyQuestion = `{"role": "user", "content": "a"}`

// toolLoop returns the tool agent of a prompt. request is that of the prompts that have no tools.
func (c *collector) toolLoop(p *prompt, request engine.RolloutRequest) agent.Loop {
	limits := &c.config.ActorRolloutRef.Rollout.MultiTurn
	model := turnSampler{source: c.source, folder: c.folder, request: request}
	if json.Unmarshal(p.source.Messages, &model.opening) != nil { // the prompt was given as ids or as rendered text
		model.opening = []json.RawMessage{[]byte(anyQuestion)}
	}
	model.chat.Tools = agent.Schemas(p.tools)
	if variables := c.config.Data.ApplyChatTemplateKwargs; variables != nil {
		model.chat.Variables, _ = json.Marshal(variables) // the prompts were made with them
	}
	// Both were checked when the tools were opened.
	model.parser.Tools, _ = toolcall.ParseTools(model.chat.Tools)
	model.parser.Format, _ = toolcall.ParseFormat(limits.Format)
	return agent.Loop{
		Model: model, Tools: p.tools, MaxAssistantTurns: limits.MaxAssistantTurns, MaxUserTurns: limits.MaxUserTurns,
		MaxParallelCalls: limits.MaxParallelCalls, MaxResultLength: limits.MaxToolResponseLength,
		TruncateSide: limits.ToolResponseTruncateSide,
	}
}

// growEpisodes returns the scored tree of a prompt that has tools.
func (c *collector) growEpisodes(
	ctx context.Context, p *prompt, request engine.RolloutRequest, seed int64, shareCalls bool,
) (*group, error) {
	if p.source.Messages == nil {
		_, err := c.folder.Tokenizer.EncodeChat([]byte("["+anyQuestion+"]"), text.ChatOptions{})
		if errors.Is(err, text.ErrNoTemplate) {
			return nil, badinput.Errorf("%s: the row uses tools, but the model has no chat template to show them and their "+
				"results; set actor_rollout_ref.model.custom_chat_template", p.where)
		}
	}
	loop, shape := c.toolLoop(p, request), request.Tree
	chains := shape.IsTreePO() || shape.Growth == tree.Independent
	if chains {
		shape.Growth = tree.Independent
	}
	shape, err := shape.Resolve(math.MaxInt, 0)
	if err != nil {
		return nil, badinput.Errorf("among the keys under actor_rollout_ref.rollout, %w", err)
	}
	// Prompts under one seed must not share their environments' noise.
	task := agent.Task{Seed: sampling.RootKey(seed, p.ids).Seed(), ExtraInfo: p.task.ExtraInfo, Plain: chains}
	loop.Share = shareCalls && !c.unrepeatable.Load()
	episodes, err := loop.Grow(ctx, p.ids, task, shape)
	if chains && errors.Is(err, agent.ErrReplay) { // chains need no fork: each can have a session of its own
		if !c.unrepeatable.Swap(true) {
			c.console.Notef("from here on, every episode makes its own tool calls, since %s", report.Printable(err.Error()))
		}
		loop.Share = false
		episodes, err = loop.Grow(ctx, p.ids, task, shape)
	}
	if errors.Is(err, agent.ErrReplay) {
		return nil, badinput.Errorf("%s: %w; make it follow its seed, or set actor_rollout_ref.rollout.infer_mode=vanilla",
			p.where, err)
	} else if err != nil {
		return nil, err
	}
	g := newGroup(p, episodes.Tree)
	g.tools = episodes.Counts
	for _, cause := range episodes.Excluded {
		g.excluded = append(g.excluded, cause.Error())
	}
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
	if r.outcome.Lost != nil {
		r.result = lostResult(r.outcome.Lost)
		return nil //nolint:nilerr // the failure ends only this episode
	}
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
		return badinput.Errorf("%s: a tool's reward is not finite: %w", p.where, err)
	}
	results, err := c.score(ctx, &own, []string{r.Text})
	if err == nil {
		c.setReward(r, results[0])
	}
	return err
}

// describeEpisodes adds the figures of a round's episodes, under a prefix.
func (b batch) describeEpisodes(prefix string, m metrics) {
	var total agent.Counts
	stats, lost, excluded := summary{}, 0, 0
	for _, g := range b {
		total.Add(g.tools)
		excluded += len(g.excluded)
		for _, r := range g.trajectories {
			if o := r.outcome; o != nil && !r.extra {
				stats.of("num_turns").add(float64(o.NumTurns))
				stats.of("timing_s/agent_loop/generate_sequences").add(o.SamplingSeconds)
				stats.of("timing_s/agent_loop/tool_calls").add(o.ToolSeconds)
				lost += int(oneIf(o.Lost != nil))
			}
		}
	}
	if len(stats) == 0 && excluded == 0 {
		return
	}
	for name, s := range stats {
		if prefix == "" || name == "num_turns" {
			m[prefix+name+"/mean"], m[prefix+name+"/min"], m[prefix+name+"/max"] = s.mean(), s.min, s.max
		}
	}
	for name, count := range map[string]int{
		"calls": total.Calls, "replayed_calls": total.Replayed, "failures": total.Failed, "timeouts": total.TimedOut,
		"truncated": total.Truncated, "dropped_calls": total.Dropped, "lost_episodes": lost,
		"excluded_episodes": excluded,
	} {
		m[prefix+"tools/"+name] += float64(count)
	}
}
