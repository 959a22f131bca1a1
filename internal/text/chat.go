package text

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"treepo/internal/text/template"
)

// ChatOptions are the arguments of transformers' apply_chat_template.
type ChatOptions struct {
	AddGenerationPrompt  bool
	ContinueFinalMessage bool   // end the prompt inside the last message
	Variables            []byte // a JSON object, or nil: chat_template_kwargs
	Tools                []byte // a JSON list of functions, or nil; [Tokenizer.Chat] does not read it
}

// ErrNoTemplate says that a model has no chat template, which is common among base models.
var ErrNoTemplate = errors.New("the model has no default chat template")

// chatTemplate is a compiled template, or the reason why there is none.
type chatTemplate struct {
	source   string
	compiled *template.Template
	err      error
}

func compileTemplate(source string) chatTemplate {
	compiled, err := template.Compile(source)
	if err != nil {
		err = fmt.Errorf("the model's chat template cannot be parsed: %w; "+
			"send a plain prompt, or correct its chat_template.jinja", err)
	}
	return chatTemplate{source, compiled, err}
}

func (t chatTemplate) render(variables map[string]jinja.Value) (string, error) {
	prompt, err := t.compiled.Render(variables)
	if err != nil {
		return "", fmt.Errorf("the model's chat template failed on these messages: %w; "+
			"change them, or send a plain prompt", err)
	}
	return prompt, nil
}

// chatTemplates is a model's templates, by name.
type chatTemplates struct {
	byName map[string]chatTemplate
	tokens map[string]addedToken // variables such as bos_token
}

// templatePaths are the files of a model's folder that hold templates, by the template's name.
func templatePaths() map[string]string {
	return map[string]string{"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
}

func loadChatTemplates(dir string, c config) chatTemplates {
	byName := map[string]chatTemplate{}
	for name, file := range templatePaths() {
		if source, err := os.ReadFile(filepath.Join(dir, file)); err == nil {
			byName[name] = compileTemplate(string(source))
		} else if !errors.Is(err, os.ErrNotExist) {
			byName[name] = chatTemplate{err: err}
		}
	}
	switch {
	case len(byName) > 0: // files win over the config
	case c.chatTemplate.IsArray():
		for _, entry := range c.chatTemplate.Array() {
			byName[entry.Get("name").Str] = compileTemplate(entry.Get("template").Str)
		}
	case c.chatTemplate.Str != "":
		byName["default"] = compileTemplate(c.chatTemplate.Str)
	}
	return chatTemplates{byName, c.named}
}

func (c chatTemplates) pick(hasTools bool) (chatTemplate, error) {
	t, ok := c.byName["tool_use"]
	if !ok || !hasTools {
		t, ok = c.byName["default"]
	}
	if !ok {
		return t, fmt.Errorf("%w; send a plain prompt, or put a chat_template.jinja in its folder", ErrNoTemplate)
	}
	return t, t.err
}

// Chat renders messages, a JSON array of objects, with the model's chat template, as apply_chat_template does.
// To get a prompt's ids, use [Tokenizer.EncodeChat].
func (t *Tokenizer) Chat(messages []byte, o ChatOptions) (string, error) {
	chat, err := parseMessages(messages)
	if err != nil {
		return "", err
	}
	r, err := t.chat.renderer(o, jinja.Undefined())
	if err != nil {
		return "", err
	}
	return r.render(chat)
}

// A renderer is a template with all its variables but the messages.
type renderer struct {
	template  chatTemplate
	variables map[string]jinja.Value
	openEnded bool // the prompt ends inside the last message
	strictIDs bool // see [Abilities]
}

// renderer returns a renderer for o. If tools is undefined, the tools come from o.Variables.
func (c chatTemplates) renderer(o ChatOptions, tools jinja.Value) (r renderer, err error) {
	if o.AddGenerationPrompt && o.ContinueFinalMessage {
		return r, errors.New("add_generation_prompt and continue_final_message are both set; set only one")
	}
	r.openEnded = o.ContinueFinalMessage
	r.variables, err = c.variables(o)
	if err != nil {
		return r, err
	}
	if !tools.IsUndefined() {
		r.variables["tools"] = tools
	}
	r.template, err = c.pick(!r.variables["tools"].IsNone())
	return r, err
}

// prompting returns r with or without the generation prompt.
func (r renderer) prompting(add bool) renderer {
	r.variables = maps.Clone(r.variables)
	r.variables["add_generation_prompt"] = jinja.NewBool(add)
	return r
}

func (r renderer) render(chat []jinja.Value) (string, error) {
	chat, variables := slices.Clone(chat), maps.Clone(r.variables)
	variables["messages"] = jinja.NewList(chat)
	if !r.openEnded {
		return r.template.render(variables)
	}
	final := &chat[len(chat)-1]
	*final = mapStrings(*final, func(s string) string { return s }) // a copy, to be marked
	return renderOpenEnded(r.template, variables, final.AsDict())
}

func (c chatTemplates) variables(o ChatOptions) (map[string]jinja.Value, error) {
	variables := map[string]jinja.Value{
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
		"add_generation_prompt": jinja.NewBool(o.AddGenerationPrompt),
	}
	for name, token := range c.tokens {
		variables[name] = jinja.NewString(token.content)
	}
	if len(o.Variables) == 0 {
		return variables, nil
	}
	given, err := template.ParseJSON(o.Variables)
	switch {
	case err != nil:
		return nil, fmt.Errorf("chat_template_kwargs: %w", err)
	case given.IsNone():
		return variables, nil
	case !given.IsDict():
		return nil, errors.New("chat_template_kwargs must be a JSON object")
	}
	for name, value := range given.AsDict().Data {
		if name == "messages" || name == "add_generation_prompt" || name == "continue_final_message" {
			return nil, fmt.Errorf("chat_template_kwargs may not set %s; use the request's own field", name)
		}
		variables[name] = value
	}
	return variables, nil
}

func parseMessages(data []byte) ([]jinja.Value, error) {
	list, err := template.ParseJSON(data)
	if err != nil {
		return nil, fmt.Errorf("messages: %w", err)
	}
	if !list.IsList() || list.AsList().Len() == 0 {
		return nil, errors.New("messages must be an array of at least one message")
	}
	chat := list.AsList().Items
	for i, message := range chat {
		if !message.IsDict() {
			return nil, fmt.Errorf("messages[%d] must be an object with a role and content", i)
		}
		chat[i] = tidyMessage(message.AsDict())
	}
	return chat, nil
}

// tidyMessage does what transformers does to a message: it drops null fields,
// and offers the reasoning under both names that templates read.
func tidyMessage(given *jinja.Dict) jinja.Value {
	tidy := jinja.NewDict()
	names := reasoningKeys()
	found := slices.IndexFunc(names, func(name string) bool { return given.Has(name) && !given.Data[name].IsNone() })
	if found >= 0 {
		tidy.AsDict().Set("thinking", given.Data[names[found]])
	}
	for _, key := range given.Keys {
		if value := given.Data[key]; !value.IsNone() {
			tidy.AsDict().Set(key, value)
		}
	}
	if found >= 0 {
		tidy.AsDict().Set("reasoning_content", given.Data[names[found]])
	}
	return tidy
}

// renderOpenEnded marks the end of the final message's text, renders the chat,
// and cuts it at the mark. A space after the mark shows whether the template trims.
func renderOpenEnded(tmpl chatTemplate, variables map[string]jinja.Value, final *jinja.Dict) (string, error) {
	const mark = "CONTINUE_FINAL_MESSAGE_TAG"
	holder, key := final, "content"
	if parts := final.Data[key]; parts.IsList() {
		for _, part := range parts.AsList().Items {
			if part.IsDict() && part.AsDict().Has("text") {
				holder, key = part.AsDict(), "text"
			}
		}
	}
	if !holder.Data[key].IsString() {
		return "", errors.New("continue_final_message is set, but the final message has no text; give it content")
	}
	text := holder.Data[key].AsString()
	holder.Set(key, jinja.NewString(text+mark+" "))

	prompt, err := tmpl.render(variables)
	if err != nil {
		return "", err
	}
	end := strings.LastIndex(prompt, mark)
	if end < 0 || !strings.Contains(prompt, strings.TrimFunc(text, template.IsSpace)) {
		return "", errors.New("continue_final_message is set, but the chat template drops or rewrites the final " +
			"message; send a plain prompt")
	}
	if strings.HasPrefix(prompt[end:], mark+" ") {
		return prompt[:end], nil
	}
	return strings.TrimRightFunc(prompt[:end], template.IsSpace), nil
}
