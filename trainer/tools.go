package trainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/internal/rollout/tools"
	"treepo/internal/train/report"
	"treepo/trainer/agent"
	"treepo/trainer/config"
)

const toolAgent = "tool_agent"

// A toolbox is a run's tools. It opens them when a row first asks for them.
type toolbox struct {
	config  *config.Config
	console *report.Console
	own     []agent.Environment // the caller's, or the nano task's

	set *tools.Set
	all []agent.Tool
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (t *toolbox) close() {
	if t.set != nil {
		t.set.Close()
	}
}

func (t *toolbox) open(ctx context.Context) (err error) {
	if err := t.config.CheckTools(); err != nil {
		return err
	}
	r := &t.config.ActorRolloutRef.Rollout
	limit := seconds(r.MultiTurn.ToolTimeout)
	t.set, err = tools.Open(ctx, tools.Options{
		ConfigPath: r.MultiTurn.ToolConfigPath, FunctionPath: r.MultiTurn.FunctionToolPath, Python: r.Agent.Python,
		Workers: r.Agent.NumWorkers, Limit: limit, MaxResultLength: r.MultiTurn.MaxToolResponseLength, Log: t.console,
	})
	if err != nil {
		return err
	}
	for _, e := range t.own {
		t.set.Environments = append(t.set.Environments, agent.Limited(e, limit))
	}
	t.all, err = agent.ToolsOf(t.set.Environments)
	return err
}

func (t *toolbox) named() bool { return t.config.HasTools() || len(t.own) > 0 }

// of returns the tools of a row: none, unless its agent is the tool agent.
func (t *toolbox) of(ctx context.Context, task dataset.Task) ([]agent.Tool, error) {
	byDefault := t.config.ActorRolloutRef.Rollout.Agent.DefaultAgentLoop
	applyTemplate := t.config.Data.ApplyChatTemplate
	switch name := cmp.Or(gjson.GetBytes(task.ExtraInfo, "agent_name").Str, byDefault); {
	case !t.named() && byDefault == toolAgent:
		return nil, t.config.CheckToolsNamed()
	case !t.named(), name == "single_turn_agent":
		return nil, nil
	case name != toolAgent:
		return nil, task.At(fmt.Errorf("agent_name is %.60q; use tool_agent or single_turn_agent", name))
	case task.Messages == nil && task.IDs == nil && applyTemplate != nil && !*applyTemplate:
		return nil, task.At(errors.New("the prompt is a text, so no chat template would show it the tools; " +
			"give a list of messages, or set data.apply_chat_template=true"))
	}
	if t.set == nil {
		if err := t.open(ctx); err != nil {
			return nil, err
		}
	}
	var selected []agent.Tool
	for _, name := range gjson.GetBytes(task.ExtraInfo, "tool_selection").Array() {
		i := slices.IndexFunc(t.all, func(tool agent.Tool) bool { return tool.Name == name.Str })
		if i < 0 {
			return nil, task.At(fmt.Errorf("extra_info.tool_selection has %.60s, which is no tool; remove it",
				name.Raw))
		}
		selected = append(selected, t.all[i])
	}
	if selected == nil {
		return t.all, nil
	}
	return selected, nil
}
