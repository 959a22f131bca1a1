package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"treepo/internal/options/dotted"
	"treepo/internal/text/toolcall"
	"treepo/tree"
)

// MultiTurn says how a model and its tools take turns.
type MultiTurn struct {
	Enable                   bool    `key:"enable" default:"false" help:"has no effect, as in verl; agent.default_agent_loop or a row's agent_name turns tools on"`
	ToolConfigPath           string  `key:"tool_config_path" path:"true" help:"a YAML list of tools: verl's classes, MCP servers and OpenEnv servers"`
	FunctionToolPath         string  `key:"function_tool_path" path:"true" help:"a Python file of functions decorated with verl's @function_tool"`
	Format                   string  `key:"format" help:"the tool-call parser: hermes, qwen3_coder, llama3_json, mistral, mistral_args or smollm2; unset follows the model's chat template"`
	MaxAssistantTurns        int     `key:"max_assistant_turns" unset:"0" help:"most assistant turns in an episode; unset is no limit"`
	MaxUserTurns             int     `key:"max_user_turns" unset:"0" help:"most rounds of tool results in an episode; unset is no limit"`
	MaxParallelCalls         int     `key:"max_parallel_calls" default:"1" help:"most tool calls in one turn; further calls are dropped"`
	MaxToolResponseLength    int     `key:"max_tool_response_length" default:"256" help:"most characters in a tool's result"`
	ToolResponseTruncateSide string  `key:"tool_response_truncate_side" default:"middle" help:"the part of a longer result that is removed: left, right or middle"`
	ToolTimeout              float64 `key:"tool_timeout" default:"60" in:"(0,1000000]" help:"seconds after which an unfinished tool call ends its episode"`
}

// Agent says what runs an episode.
type Agent struct {
	DefaultAgentLoop string  `key:"default_agent_loop" default:"single_turn_agent" oneof:"single_turn_agent tool_agent" help:"the agent loop of the rows that have no agent_name: one turn, or turns with tool calls"`
	NumWorkers       int     `key:"num_workers" default:"8" help:"most Python processes for the tools or the agent function, and most connections to each tool server"`
	Python           string  `key:"python" default:"python3" path:"true" help:"the Python interpreter of the tools, or of the agent function"`
	FunctionPath     string  `key:"function.path" path:"true" help:"a Python file with an agent function, which is called once for each episode with an OpenAI-compatible base URL"`
	FunctionName     string  `key:"function.name" default:"run" help:"the name of the agent function in function.path"`
	FunctionTimeout  float64 `key:"function.timeout" default:"600" in:"(0,1000000]" help:"seconds after which an unfinished call of the agent function counts as a lost episode"`
}

// HasTools reports whether a run names any. A row's agent_name may still leave them unused.
func (c *Config) HasTools() bool {
	m := &c.ActorRolloutRef.Rollout.MultiTurn
	return m.ToolConfigPath != "" || m.FunctionToolPath != "" || c.Nano.Enable && c.Nano.Task == "calculator"
}

// UsesAgentFunction reports whether a Python function runs the episodes.
func (c *Config) UsesAgentFunction() bool { return c.ActorRolloutRef.Rollout.Agent.FunctionPath != "" }

// CheckTools returns an error, with a line for each cause, if c cannot run episodes with tools.
// Until a row asks for those, its keys for them may hold anything.
func (c *Config) CheckTools() error {
	r := &c.ActorRolloutRef.Rollout
	m, problems := &r.MultiTurn, c.checkEpisodes("tools")
	if _, err := toolcall.ParseFormat(m.Format); err != nil {
		problems = append(problems, fmt.Errorf("%smulti_turn.format %w", rollout, err))
	}
	if !slices.Contains([]string{"left", "right", "middle"}, m.ToolResponseTruncateSide) {
		problems = append(problems,
			fmt.Errorf("%smulti_turn.tool_response_truncate_side is %s; use left, right or middle",
				rollout, dotted.Brief(m.ToolResponseTruncateSide)))
	}
	for _, limit := range []struct {
		key          string
		value, least int
	}{
		{"max_assistant_turns", m.MaxAssistantTurns, 0}, {"max_user_turns", m.MaxUserTurns, 0}, // 0 is unset
		{"max_parallel_calls", m.MaxParallelCalls, 1}, {"max_tool_response_length", m.MaxToolResponseLength, 1},
	} {
		if limit.value < limit.least {
			problems = append(problems,
				fmt.Errorf("%smulti_turn.%s is %d; use 1 or more", rollout, limit.key, limit.value))
		}
	}
	problems = append(problems, c.checkChains("val_kwargs.n", r.ValKwargs.N))
	switch {
	case r.InferMode != "tree":
		problems = append(problems, c.checkChains("n", r.N))
	case r.TreeGrowth == tree.Adaptive:
		problems = append(problems, errors.New(rollout+"tree_growth is adaptive, which does not work with tools; "+
			"use split, tree_grpo or arpo"))
	case r.TreeGrowth == tree.TreePO:
		problems = append(problems, errors.New(rollout+"tree_growth is treepo, whose segments do not work with "+
			"tools; use split, tree_grpo or arpo"))
	}
	return errors.Join(problems...)
}

// checkChains holds a number of episodes to the limit of one tree, since the tool agent grows them as one.
func (c *Config) checkChains(key string, n int) error {
	shape := tree.Plain(n, c.Data.MaxResponseLength)
	shape.Growth = tree.Independent
	if _, err := shape.Resolve(math.MaxInt, 0); err != nil {
		return fmt.Errorf("%s%s is %d, more episodes with tools than one prompt can have at this length; "+
			"lower it or data.max_response_length", rollout, key, n)
	}
	return nil
}

// CheckToolsNamed returns an error if rows get the tool agent by default, but no key names a tool.
// It is no part of loading, since a Go program may pass environments of its own to the trainer.
func (c *Config) CheckToolsNamed() error {
	if c.ActorRolloutRef.Rollout.Agent.DefaultAgentLoop != "tool_agent" || c.HasTools() {
		return nil
	}
	return errors.New(rollout + "agent.default_agent_loop is tool_agent, but there are no tools; " +
		"set " + rollout + "multi_turn.tool_config_path or function_tool_path")
}

func (c *Config) checkEpisodes(what string) (problems []error) {
	r := &c.ActorRolloutRef.Rollout
	for key, set := range map[string]bool{
		rollout + "replicas": len(r.Replicas) > 0, rollout + "ignore_eos": r.IgnoreEOS,
		rollout + "structured_outputs": r.StructuredOutputs.params() != nil,
	} {
		if set {
			problems = append(problems, fmt.Errorf("%s does not work with %s; remove it", key, what))
		}
	}
	slices.SortFunc(problems, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	if n := r.Agent.NumWorkers; n < 1 || n > 4096 {
		problems = append(problems, fmt.Errorf("%sagent.num_workers is %d; use 1 to 4096", rollout, n))
	}
	return problems
}

func (c *Config) checkAgents() error {
	r := &c.ActorRolloutRef.Rollout
	switch {
	case c.UsesAgentFunction():
		const function = rollout + "agent.function.path"
		problems := c.checkEpisodes(function)
		for _, other := range []struct {
			on         bool
			what, cure string
		}{
			{c.HasTools(), "tools of the run",
				"remove " + rollout + "multi_turn.tool_config_path and function_tool_path"},
			{r.Agent.DefaultAgentLoop == "tool_agent", "the tool agent",
				"remove " + rollout + "agent.default_agent_loop"},
			{r.InferMode == "tree", "trees, as a Python process cannot be forked",
				"set " + rollout + "infer_mode=vanilla"},
			{c.UsesSumPiSquared(), "the optimal token baseline or its variance proxies",
				"set " + estimatorKey + "=grpo and " + actor + "calculate_sum_pi_squared=false"},
			{c.UsesRewardModel(), "a reward model", "set reward_model.enable=false"},
		} {
			if other.on {
				problems = append(problems,
					fmt.Errorf("%s does not work with %s; %s", function, other.what, other.cure))
			}
		}
		return errors.Join(problems...)
	case r.Agent.DefaultAgentLoop == "tool_agent":
		return c.CheckTools()
	}
	return nil
}
