package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"treepo/internal/options/dotted"
	"treepo/internal/text/toolcall"
	"treepo/tree"
)

// MultiTurn says how a model and its tools take turns.
type MultiTurn struct {
	Enable                   bool    `key:"enable" default:"false" help:"has no effect, as in verl: agent.default_agent_loop or a row's agent_name turns tools on"`
	ToolConfigPath           string  `key:"tool_config_path" path:"true" help:"a YAML list of tools: verl's classes, MCP servers and OpenEnv servers"`
	FunctionToolPath         string  `key:"function_tool_path" path:"true" help:"a Python file of functions under verl's @function_tool"`
	Format                   string  `key:"format" help:"how the model writes calls: hermes, qwen3_coder, llama3_json or smollm2; unset follows its chat template"`
	MaxAssistantTurns        int     `key:"max_assistant_turns" unset:"0" help:"most turns of the model in an episode"`
	MaxUserTurns             int     `key:"max_user_turns" unset:"0" help:"most rounds of tool results"`
	MaxParallelCalls         int     `key:"max_parallel_calls" default:"1" help:"most calls of one turn; further ones are dropped"`
	MaxToolResponseLength    int     `key:"max_tool_response_length" default:"256" help:"most characters in a result"`
	ToolResponseTruncateSide string  `key:"tool_response_truncate_side" default:"middle" help:"the part of a longer result that goes: left, right or middle"`
	ToolTimeout              float64 `key:"tool_timeout" default:"60" in:"(0,1000000]" help:"seconds after which a call ends its episode"`
}

// Agent says what runs an episode.
type Agent struct {
	DefaultAgentLoop string  `key:"default_agent_loop" default:"single_turn_agent" oneof:"single_turn_agent tool_agent" help:"for the rows that have no agent_name"`
	NumWorkers       int     `key:"num_workers" default:"8" help:"most Python processes, and most connections to each tool server"`
	Python           string  `key:"python" default:"python3" path:"true" help:"the interpreter of the tools, or of the function"`
	FunctionPath     string  `key:"function.path" path:"true" help:"a Python file whose function runs an agent against a base URL, for each episode"`
	FunctionName     string  `key:"function.name" default:"run" help:"that function"`
	FunctionTimeout  float64 `key:"function.timeout" default:"600" in:"(0,1000000]" help:"seconds after which its episode counts as lost"`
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
	if min(m.MaxParallelCalls, m.MaxToolResponseLength) < 1 || min(m.MaxAssistantTurns, m.MaxUserTurns) < 0 {
		problems = append(problems, errors.New("a limit under "+rollout+"multi_turn is below 1; raise it"))
	}
	switch {
	case r.InferMode != "tree":
	case r.TreeGrowth == tree.Adaptive:
		problems = append(problems, errors.New(rollout+"tree_growth is adaptive, which does not work with tools; "+
			"use split, tree_grpo or arpo"))
	case r.TreeGrowth == tree.TreePO:
		problems = append(problems, errors.New(rollout+"tree_growth is treepo, whose segments do not work with "+
			"tools; use split, tree_grpo or arpo"))
	}
	return errors.Join(problems...)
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
		problems := c.checkEpisodes("agent.function.path")
		if c.HasTools() || r.InferMode == "tree" || c.UsesSumPiSquared() || c.UsesRewardModel() {
			problems = append(problems, errors.New(rollout+"agent.function.path does not work with tools under "+
				"multi_turn, infer_mode=tree, optimal_token_baseline or a reward model; remove those"))
		}
		return errors.Join(problems...)
	case r.Agent.DefaultAgentLoop == "tool_agent":
		return c.CheckTools()
	}
	return nil
}
