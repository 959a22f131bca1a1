package config

import (
	"errors"
	"fmt"
	"slices"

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
	MaxUserTurns             int     `key:"max_user_turns" unset:"0" help:"most rounds of tool results, or observations after the first, in an episode; unset is no limit"`
	MaxParallelCalls         int     `key:"max_parallel_calls" default:"1" help:"most tool calls in one turn; further calls are dropped"`
	MaxToolResponseLength    int     `key:"max_tool_response_length" default:"256" help:"most characters in a tool's result"`
	ToolResponseTruncateSide string  `key:"tool_response_truncate_side" default:"middle" help:"the part of a longer result that is removed: left, right or middle"`
	ToolTimeout              float64 `key:"tool_timeout" default:"60" in:"(0,1000000]" help:"seconds after which an unfinished tool call ends its episode"`
}

// Agent says what runs an episode.
type Agent struct {
	DefaultAgentLoop string  `key:"default_agent_loop" default:"single_turn_agent" oneof:"single_turn_agent tool_agent" help:"the agent loop of the rows that have no agent_name: one turn, or turns with tool calls"`
	NumWorkers       int     `key:"num_workers" default:"8" help:"most Python processes for the tools, the environment or the agent function, and most connections to each tool server"`
	Python           string  `key:"python" default:"python3" path:"true" help:"the Python interpreter of the tools, the environment or the agent function"`
	FunctionPath     string  `key:"function.path" path:"true" help:"a Python file with an agent function, which is called once for each episode with an OpenAI-compatible base URL"`
	FunctionName     string  `key:"function.name" default:"run" help:"the name of the agent function in function.path"`
	FunctionTimeout  float64 `key:"function.timeout" default:"600" in:"(0,1000000]" help:"seconds after which an unfinished call of the agent function counts as a lost episode"`

	Environment Environment `key:"environment"`
}

// Environment names a text environment, which speaks first and takes each of the model's turns as a move.
type Environment struct {
	Path             string         `key:"path" path:"true" help:"a Python file with a class that has reset(row, seed) and step(text)"`
	Name             string         `key:"name" default:"Environment" help:"the name of the class in environment.path"`
	URL              string         `key:"url" help:"the address of an OpenEnv server, in place of environment.path"`
	ActionField      string         `key:"action_field" default:"message" help:"the field of the OpenEnv server's action that takes the model's move"`
	ObservationField string         `key:"observation_field" help:"the field of the OpenEnv server's observation that the model sees; unset shows a line for each field but metadata"`
	Kwargs           map[string]any `key:"kwargs" help:"keyword arguments for the class, or for the OpenEnv server's reset"`
	MaxMoveTokens    int            `key:"max_move_tokens" unset:"0" in:"[0,)" help:"most tokens in one move; a longer one is cut, and the episode goes on; unset is no limit"`
	MaxOpen          int            `key:"max_open" unset:"0" in:"[0,)" help:"most episodes that are open at a time, of an OpenEnv server or of a class that has a method close; unset is 1 for a server, and no limit for a class"`
	Timeout          float64        `key:"timeout" default:"60" in:"(0,1000000]" help:"seconds after which an unfinished reset or step stops the run"`
}

// UsesEnvironment reports whether a text environment runs the episodes.
func (c *Config) UsesEnvironment() bool {
	e := &c.ActorRolloutRef.Rollout.Agent.Environment
	return e.Path != "" || e.URL != ""
}

// UsesBlankRows reports whether a run needs no data files, since its environment makes each episode from a seed.
func (c *Config) UsesBlankRows() bool { return c.UsesEnvironment() && len(c.Data.TrainFiles) == 0 }

// agentFeatures says which keys of the agents have an effect.
func (c *Config) agentFeatures() []feature {
	e := &c.ActorRolloutRef.Rollout.Agent.Environment
	return []feature{
		{on: c.HasTools() || c.UsesEnvironment(), keys: under(rollout, "multi_turn.*")},
		{on: c.HasTools(), keys: under(rollout, "multi_turn.format multi_turn.max_parallel_calls multi_turn.*tool_*")},
		{on: false, keys: under(rollout, "multi_turn.enable")},
		{on: c.HasAgent(), keys: under(rollout, "agent.*")},
		{on: c.UsesAgentFunction(), keys: under(rollout, "agent.function.*")},
		{on: c.UsesEnvironment(), keys: under(rollout, "agent.environment.*")},
		{on: e.Path != "", keys: under(rollout, "agent.environment.name")},
		{on: e.URL != "", keys: under(rollout, "agent.environment.*_field")},
	}
}

// HasTools reports whether the config names any tools. A row's agent_name may still leave them unused.
func (c *Config) HasTools() bool {
	m := &c.ActorRolloutRef.Rollout.MultiTurn
	return m.ToolConfigPath != "" || m.FunctionToolPath != "" || c.Nano.Enable && c.Nano.Task == "calculator"
}

// UsesAgentFunction reports whether a Python function runs the episodes.
func (c *Config) UsesAgentFunction() bool { return c.ActorRolloutRef.Rollout.Agent.FunctionPath != "" }

// HasAgent reports whether tools, an environment or an agent function may give an episode several turns.
func (c *Config) HasAgent() bool { return c.HasTools() || c.UsesAgentFunction() || c.UsesEnvironment() }

// CheckTools returns an error, with a line for each cause, if c cannot run episodes with tools.
// The keys of the tools are checked only once a row uses them.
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
		key   string
		value int
	}{{"max_parallel_calls", m.MaxParallelCalls}, {"max_tool_response_length", m.MaxToolResponseLength}} {
		if limit.value < 1 {
			problems = append(problems,
				fmt.Errorf("%smulti_turn.%s is %d; use 1 or more", rollout, limit.key, limit.value))
		}
	}
	return errors.Join(append(problems, c.checkTurns())...)
}

// checkTurns checks the keys that tools and a text environment share.
func (c *Config) checkTurns() error {
	var p problems
	m := &c.ActorRolloutRef.Rollout.MultiTurn
	p.addIf(m.MaxAssistantTurns < 0, "%smulti_turn.max_assistant_turns is %d; use 1 or more",
		rollout, m.MaxAssistantTurns)
	p.addIf(m.MaxUserTurns < 0, "%smulti_turn.max_user_turns is %d; use 1 or more", rollout, m.MaxUserTurns)
	shape, _ := c.TrainSampling()
	p.addIf(shape.ForcedText() != "" && shape.ForceAnswerRemainingToken != 0,
		"%stree_force_answer_remaining_token would force an answer at a fixed position, which may lie inside "+
			"a tool's call or result, or an observation; set it to 0", rollout)
	return errors.Join(p...)
}

func (c *Config) checkEnvironment() error {
	const key = rollout + "agent.environment"
	a, p := &c.ActorRolloutRef.Rollout.Agent, problems(c.checkEpisodes("an environment"))
	p.addIf(a.Environment.Path != "" && a.Environment.URL != "",
		"%s.path and .url both name an environment; remove one of them", key)
	p.addIf(c.UsesAgentFunction(), "%s and agent.function.path both say who runs an episode; remove one of them", key)
	p.addIf(a.DefaultAgentLoop == "tool_agent",
		"%s and agent.default_agent_loop=tool_agent both say who runs an episode; remove one of them", key)
	p.addIf(c.SFT.Enable, "%s does not work with supervised training, which samples nothing; remove it", key)
	return errors.Join(append(p, c.checkTurns())...)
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
	if r.IgnoreEOS {
		problems = append(problems,
			fmt.Errorf("%signore_eos does not work with %s, since a turn would never end; remove it", rollout, what))
	}
	if n := r.Agent.NumWorkers; n < 1 || n > 4096 {
		problems = append(problems, fmt.Errorf("%sagent.num_workers is %d; use 1 to 4096", rollout, n))
	}
	return problems
}

func (c *Config) checkAgents() error {
	const function = rollout + "agent.function.path"
	toolsByDefault := c.ActorRolloutRef.Rollout.Agent.DefaultAgentLoop == "tool_agent"
	shape, _ := c.TrainSampling()
	switch {
	case c.UsesEnvironment():
		return c.checkEnvironment()
	case !c.UsesAgentFunction() && toolsByDefault:
		return c.CheckTools()
	case !c.UsesAgentFunction():
		return nil
	case toolsByDefault:
		return errors.New(function + " and agent.default_agent_loop=tool_agent both say who runs an episode; " +
			"remove one of them")
	case c.growth() != "" && shape.Growth != tree.Independent && shape.Growth != tree.Adaptive:
		return fmt.Errorf("%s does not work with the growth rule %s, since a Python call can be neither forked nor "+
			"sampled in step with others; set %sinfer_mode=vanilla, or tree_growth to independent or adaptive",
			function, shape.Growth, rollout)
	}
	return errors.Join(c.checkEpisodes(function)...)
}
