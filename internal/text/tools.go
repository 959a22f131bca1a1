package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/text/toolcall"
)

// Abilities are what a chat template does with tools and reasoning.
type Abilities struct {
	Format toolcall.Format // in which its model writes calls
	Thinks bool

	variable   string // under which it takes the tools; empty if it ignores them
	showsCalls bool
}

// Abilities renders some chats to find them out.
func (t *Tokenizer) Abilities() Abilities { return t.abilities() }

func (t *Tokenizer) probeAbilities() (a Abilities) {
	const (
		tools = `[{"type": "function", "function": {"name": "` + probe + `", "description": "d", ` +
			`"parameters": {"type": "object", "properties": {}}}}]`
		user = `{"role": "user", "content": "a"}`
		call = `{"role": "assistant", "content": "", "tool_calls": [{"id": "abcdefghi", "type": "function", ` +
			`"function": {"name": "f", "arguments": {"` + probe + `_KEY": 1}}}]}`
	)
	render := func(messages, variables string) string {
		prompt, _ := t.Chat([]byte(messages), ChatOptions{Variables: []byte(variables)}) // failing, it shows nothing
		return prompt
	}
	plain, _ := t.chat.pick(false)
	a.Thinks = strings.Contains(plain.source, "</think>")
	for _, name := range []string{"xml_tools", "tools"} {
		if strings.Contains(render("["+user+"]", `{"`+name+`": `+tools+`}`), probe) {
			a.variable = name
		}
	}
	before, _, shown := strings.Cut(render("["+user+","+call+"]", `{"tools": `+tools+`}`), probe+"_KEY")
	before = before[max(0, len(before)-64):]
	a.showsCalls = shown
	switch {
	case a.variable != "" && shown && strings.Contains(before, "<function="):
		a.Format = toolcall.XML
	case a.variable != "" && (!shown || strings.Contains(before, "<tool_call>")):
		a.Format = toolcall.Hermes
	case a.variable != "" && strings.HasSuffix(strings.ReplaceAll(before, " ", ""), `"parameters":{"`):
		a.Format = toolcall.Llama
	default:
		return Abilities{Format: toolcall.SmolLM2, Thinks: a.Thinks}
	}
	return a
}

// toolsPrompt stands in for a template that ignores tools. The tags and the list are what SmolLM2 was trained on.
const toolsPrompt = `You are an assistant that answers by calling functions.

These are your tools:
<tools>%s</tools>

When a tool can help, reply with calls in exactly this format, and no other text:
<tool_call>[
{"name": "function_name", "arguments": {"parameter": "value"}}
]</tool_call>`

// afterResults keeps such a model, which has never seen a result, from repeating its call.
const afterResults = "\nIf that is enough, answer in plain words."

type plainMessage = map[string]json.RawMessage

// withTools gives the tools to the template, and writes into the messages whatever that would leave out.
func (t *Tokenizer) withTools(messages []byte, o ChatOptions) ([]byte, ChatOptions, error) {
	a := t.Abilities()
	var chat []plainMessage
	if json.Unmarshal(messages, &chat) != nil || len(chat) == 0 {
		return nil, o, errors.New("messages must be an array of at least one message")
	}
	if !a.showsCalls {
		chat = inlineCalls(chat, a)
	}
	if a.variable != "" {
		variables := map[string]json.RawMessage{}
		if len(o.Variables) > 0 && json.Unmarshal(o.Variables, &variables) != nil || variables == nil {
			return nil, o, errors.New("chat_template_kwargs must be a JSON object")
		}
		variables[a.variable] = o.Tools
		o.Variables, _ = json.Marshal(variables) // they are all JSON
	} else {
		system := fmt.Sprintf(toolsPrompt, gjson.GetBytes(o.Tools, "@ugly").Raw)
		if role := stringOf(chat[0]["role"]); role == "system" || role == "developer" {
			system, chat = stringOf(chat[0]["content"])+"\n\n"+system, chat[1:]
		}
		chat = slices.Insert(chat, 0, newMessage("system", system))
	}
	messages, err := json.Marshal(chat)
	return messages, o, err
}

func stringOf(value json.RawMessage) string { return gjson.ParseBytes(value).Str }

func newMessage(role, content string) plainMessage {
	m := plainMessage{}
	m["role"], _ = json.Marshal(role)
	m["content"], _ = json.Marshal(content)
	return m
}

// inlineCalls writes calls into their messages' content. Where the template has no tools, results become a user's turn.
func inlineCalls(chat []plainMessage, a Abilities) (plain []plainMessage) {
	var results []string
	for i, m := range chat {
		role, content := stringOf(m["role"]), stringOf(m["content"])
		var calls []toolcall.Call
		for _, call := range gjson.ParseBytes(m["tool_calls"]).Array() {
			arguments := cmp.Or(call.Get("function.arguments").String(), "{}")
			calls = append(calls, toolcall.Call{Name: call.Get("function.name").Str, Arguments: arguments})
		}
		switch {
		case calls != nil:
			m["content"], _ = json.Marshal(strings.TrimLeft(content+"\n"+a.Format.Write(calls), "\n"))
			delete(m, "tool_calls")
		case role == "tool" && a.variable == "":
			results = append(results, "<tool_response>\n"+content+"\n</tool_response>")
			if i+1 < len(chat) && stringOf(chat[i+1]["role"]) == "tool" {
				continue
			}
			m, results = newMessage("user", strings.Join(results, "\n")+afterResults), nil
		}
		plain = append(plain, m)
	}
	return plain
}

// Continuation returns the ids that follow an assistant's sampled turn: more messages, and the generation
// prompt. So the turn itself is never tokenized again. last is its last id, and eos the ids that end a turn.
func (t *Tokenizer) Continuation(last int32, eos []int32, messages []byte, o ChatOptions) ([]int32, error) {
	const turn = `[{"role": "user", "content": "a"}, {"role": "assistant", "content": "` + probe + `"}`
	after := func(more string, o ChatOptions) (string, error) {
		prompt, err := t.ChatPrompt([]byte(turn+more), o)
		_, rest, found := strings.Cut(prompt, probe)
		if err == nil && !found {
			err = errors.New("the model's chat template leaves out the assistant's turns; correct it")
		}
		return rest, err
	}
	o.AddGenerationPrompt, o.ContinueFinalMessage = false, false
	closing, err := after("]", o)
	if err != nil {
		return nil, err
	}
	o.AddGenerationPrompt = true
	more := []string{""}
	for _, m := range gjson.ParseBytes(messages).Array() {
		more = append(more, m.Raw)
	}
	rest, err := after(strings.Join(more, ",")+"]", o)
	ids := t.Encode(rest, false)
	isEOS := func(id int32) bool { return slices.Contains(eos, id) }
	if isEOS(last) && slices.ContainsFunc(t.Encode(closing, false), isEOS) {
		ids = ids[slices.IndexFunc(ids, isEOS)+1:]
	}
	return ids, err
}
