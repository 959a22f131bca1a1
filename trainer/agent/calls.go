package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/text/toolcall"
)

// A Tool is one that an episode may call.
type Tool struct {
	Name        string
	Schema      json.RawMessage
	environment *Environment // tells one environment from another, whatever their types
}

// ToolsOf lists the environments' tools, whose names must differ.
func ToolsOf(environments []Environment) ([]Tool, error) {
	var tools []Tool
	for i, e := range environments {
		for _, schema := range e.Tools() {
			tools = append(tools, Tool{gjson.GetBytes(schema, "function.name").Str, schema, &environments[i]})
		}
	}
	if _, err := toolcall.ParseTools(Schemas(tools)); err != nil {
		return nil, fmt.Errorf("the list of tools %w", err)
	}
	return tools, nil
}

// Schemas returns the list that a chat template takes.
func Schemas(tools []Tool) []byte {
	texts := make([]string, len(tools))
	for i, t := range tools {
		texts[i] = string(t.Schema)
	}
	return []byte("[" + strings.Join(texts, ", ") + "]")
}

// An exchange is a call that reached an environment, and those before it on its path. It never changes.
type exchange struct {
	before      *exchange
	environment *Environment
	call        toolcall.Call
	result      Result
	snapshot    Session // after the call; nil if the session cannot fork
}

// sessions are those of a path, each after that path's last call. Any other is made when it is needed.
type sessions map[*Environment]Session

func (s sessions) close() {
	for _, session := range s {
		session.Close()
	}
	clear(s)
}

// ErrReplay is in the chain of the error for an environment that gave other results when a fork repeated its calls.
var ErrReplay = errors.New("an environment cannot be forked")

// session returns that of an environment, as it stands after a path's exchanges.
func (g *growth) session(ctx context.Context, p *path, e *Environment) (s Session, err error) {
	if s := p.sessions[e]; s != nil {
		return s, nil
	}
	var own []*exchange
	for x := p.exchanges; x != nil; x = x.before {
		if x.environment == e {
			own = append(own, x)
		}
	}
	if len(own) > 0 && own[0].snapshot != nil {
		g.mu.Lock() // paths share the snapshot
		defer g.mu.Unlock()
		p.sessions[e] = own[0].snapshot.Fork()
		return p.sessions[e], nil
	}
	s, err = (*e).Start(ctx, g.task)
	if err != nil {
		return nil, err
	}
	p.sessions[e] = s
	for _, x := range slices.Backward(own) {
		g.count(Counts{Replayed: 1})
		again, err := s.Call(ctx, x.call.Name, json.RawMessage(x.call.Arguments))
		if err != nil {
			return nil, err
		}
		if again != x.result {
			return nil, fmt.Errorf("%w: %s(%.100s) gave %.100q, and %.100q when a fork repeated the episode",
				ErrReplay, x.call.Name, x.call.Arguments, x.result.Text, again.Text)
		}
	}
	return s, nil
}

// call runs one call of a path. The texts for a wrong call are those that models trained by verl know.
func (g *growth) call(ctx context.Context, p *path, c toolcall.Call) (Result, error) {
	i := slices.IndexFunc(g.Tools, func(t Tool) bool { return t.Name == c.Name })
	if i < 0 {
		var names []string
		for _, t := range g.Tools {
			names = append(names, "'"+t.Name+"'")
		}
		text := fmt.Sprintf("Unknown function '%s'. Available tools: [%s]", c.Name, strings.Join(names, ", "))
		return Result{Text: text, Failed: true}, nil
	}
	if !json.Valid([]byte(c.Arguments)) || !gjson.Parse(c.Arguments).IsObject() {
		return Result{Text: "Invalid JSON in arguments for '" + c.Name + "': they are no object", Failed: true}, nil
	}
	e := g.Tools[i].environment
	s, err := g.session(ctx, p, e)
	if err != nil { // the tool has not seen this call
		return Result{}, fmt.Errorf("%s: %w: %w", c.Name, ErrUnavailable, err)
	}
	r, err := s.Call(ctx, c.Name, json.RawMessage(c.Arguments))
	if err != nil {
		return r, fmt.Errorf("%s: %w", c.Name, err)
	}
	r.Text = strings.ToValidUTF8(r.Text, "\uFFFD")
	p.exchanges = &exchange{p.exchanges, e, c, r, s.Fork()}
	return r, nil
}

// turnMessage stands for a sampled turn when a chat template writes what follows it. The turn's own ids are kept,
// so the template needs only to know which tools it called.
func turnMessage(calls []toolcall.Call) json.RawMessage {
	var list []any
	for _, c := range calls {
		list = append(list, map[string]any{
			"type": "function", "function": map[string]string{"name": c.Name, "arguments": "{}"},
		})
	}
	message, _ := json.Marshal(map[string]any{"role": "assistant", "content": "", "tool_calls": list}) // only strings
	return message
}

func resultMessage(text string) json.RawMessage {
	message, _ := json.Marshal(map[string]string{"role": "tool", "content": text}) // only strings
	return message
}

// truncate cuts a result as verl does. side names the part that goes.
func truncate(text string, most int, side string) (kept string, cut bool) {
	if len(text) <= most {
		return text, false
	}
	runes := []rune(text)
	switch n := len(runes); {
	case n <= most:
		return text, false
	case side == "left":
		return "(truncated)..." + string(runes[n-most:]), true
	case side == "right":
		return string(runes[:most]) + "...(truncated)", true
	default:
		return string(runes[:most/2]) + "...(truncated)..." + string(runes[n-most/2:]), true
	}
}
