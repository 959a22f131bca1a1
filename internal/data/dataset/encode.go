package dataset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"treepo/internal/sys/ordered"
)

// A ChatError is how a [Tokenize] says that the model's template cannot render a chat.
type ChatError struct{ Err error }

func (e ChatError) Error() string { return e.Err.Error() }
func (e ChatError) Unwrap() error { return e.Err }

// Tokenize returns the ids of a text or a chat, or checks those that a prompt has. variables is a JSON
// object for the chat template, or nil. It is called from many goroutines.
type Tokenize func(ctx context.Context, p Prompt, variables json.RawMessage) ([]int32, error)

// A Templating says whether a prompt that is a text becomes a user's message.
type Templating int

// The ways.
const (
	Undecided  Templating = iota // no, with a notice if the model has a chat template
	Never                        // no
	Always                       // yes
	IfPossible                   // yes if the model has a chat template, and else a notice
)

// TemplatingOf reads data.apply_chat_template.
func TemplatingOf(apply *bool) Templating {
	switch {
	case apply == nil:
		return Undecided
	case *apply:
		return Always
	}
	return Never
}

// An Encoder turns prompts into ids, the same way for every command.
type Encoder struct {
	Tokenize   Tokenize
	Templating Templating
	Variables  map[string]any // of the chat template
	Notef      func(format string, args ...any)

	// A prompt of more tokens than MaxLength, unless that is 0, is dropped, or cut by a Truncation of verl's.
	MaxLength    int
	DropOverlong bool
	Truncation   string
}

// encodedAtOnce hides the latency of a tokenizer that is a server.
const encodedAtOnce = 32

// Encode returns each prompt's ids, or nil for one that is dropped. name is that of the set, for notices.
func (e *Encoder) Encode(ctx context.Context, name string, prompts []Prompt) ([][]int32, error) {
	var variables json.RawMessage
	if len(e.Variables) > 0 {
		var err error
		variables, err = json.Marshal(e.Variables)
		if err != nil {
			return nil, fmt.Errorf("data.apply_chat_template_kwargs: %w", err)
		}
	}
	if err := e.decide(ctx, prompts, variables); err != nil {
		return nil, err
	}
	all, overlong := make([][]int32, len(prompts)), 0
	err := ordered.Map(ctx, len(prompts), encodedAtOnce, func(ctx context.Context, i int) ([]int32, error) {
		ids, err := e.Tokenize(ctx, e.AsSent(prompts[i]), variables)
		if err == nil && len(ids) == 0 {
			err = errors.New("the prompt has no tokens; give it some text")
		}
		return ids, prompts[i].At(err)
	}, func(i int, ids []int32) (err error) {
		if e.MaxLength > 0 && len(ids) > e.MaxLength {
			overlong++
			ids, err = e.shorten(ids)
		}
		all[i] = slices.Clone(ids) // without spare capacity, as every row's are kept
		return prompts[i].At(err)
	})
	switch {
	case err != nil || overlong == 0:
	case !e.DropOverlong:
		e.Notef("%s: cut %d of %d prompts to %d tokens", name, overlong, len(prompts), e.MaxLength)
	case overlong == len(prompts):
		err = fmt.Errorf("%s: every prompt is over data.max_prompt_length=%d; raise it", name, e.MaxLength)
	default:
		e.Notef("%s: dropped %d of %d prompts, for being over %d tokens", name, overlong, len(prompts), e.MaxLength)
	}
	return all, err
}

func (p Prompt) isPlainText() bool { return p.Text != "" && !p.Finished }

func userMessage(text string) Prompt {
	return Prompt{Messages: fmt.Appendf(nil, `[{"role":"user","content":%s}]`, quote(text))}
}

// AsSent returns a prompt in the form that [Encoder.Encode] has given the tokenizer.
func (e *Encoder) AsSent(p Prompt) Prompt {
	if e.Templating == Always && p.isPlainText() {
		return Prompt{Messages: userMessage(p.Text).Messages, Tools: p.Tools}
	}
	return p
}

// decide makes the templating Never or Always, once there is a text for which that matters.
func (e *Encoder) decide(ctx context.Context, prompts []Prompt, variables json.RawMessage) error {
	if e.Templating == Never || e.Templating == Always || !slices.ContainsFunc(prompts, Prompt.isPlainText) {
		return nil
	}
	_, err := e.Tokenize(ctx, userMessage("Hello"), variables)
	switch {
	case err != nil && !errors.As(err, new(ChatError)):
		return err
	case e.Templating == IfPossible && err == nil:
		e.Templating = Always
		return nil
	case e.Templating == IfPossible:
		e.Notef("using the text as it is, as --raw does, because %v", err)
	case err == nil:
		e.Notef("warning: prompts that are texts go to the model as they are, without its chat template; " +
			"set data.apply_chat_template=true to send each as a user's message, or false to keep it so")
	}
	e.Templating = Never
	return nil
}

func (e *Encoder) shorten(ids []int32) ([]int32, error) {
	n := e.MaxLength
	switch {
	case e.DropOverlong:
		return nil, nil
	case e.Truncation == "left":
		return ids[len(ids)-n:], nil
	case e.Truncation == "right":
		return ids[:n], nil
	case e.Truncation == "middle":
		return slices.Concat(ids[:n/2], ids[len(ids)-(n-n/2):]), nil
	}
	return nil, fmt.Errorf("the prompt has %d tokens, over data.max_prompt_length=%d; raise it, "+
		"or set data.filter_overlong_prompts=true or data.truncation", len(ids), n)
}
