package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"treepo/engine"
	"treepo/internal/client"
	"treepo/internal/dataset"
	"treepo/sampling"
	"treepo/tree"
)

// A grower turns prompts into trees, by way of a server.
type grower struct {
	client   *connection
	tree     tree.Options
	sampling sampling.Params

	chat                   bool // a text becomes a user's message
	maxModelLen, tagTokens int
}

type tokenized struct {
	Tokens      []int32 `json:"tokens"`
	MaxModelLen int     `json:"max_model_len"`
}

func (g *grower) tokenize(ctx context.Context, request map[string]any) (t tokenized, err error) {
	err = g.client.Post(ctx, "/tokenize", request, &t)
	return t, err
}

func userMessage(text string) map[string]any {
	return map[string]any{"messages": []map[string]string{{"role": "user", "content": text}}}
}

// meet learns what the checks of a prompt need from the model. If wantChat is
// set, texts will go through its chat template, provided that it has one.
func (g *grower) meet(ctx context.Context, wantChat bool) error {
	tag, err := g.tokenize(ctx, map[string]any{"prompt": g.tree.AnswerStartTag, "add_special_tokens": false})
	if err != nil {
		return err
	}
	g.maxModelLen, g.tagTokens = tag.MaxModelLen, len(tag.Tokens)
	// What fails on the shortest prompt is no row's fault.
	if _, err := g.tree.Resolve(g.maxModelLen-1, g.tagTokens); err != nil || !wantChat {
		return err
	}
	_, err = g.tokenize(ctx, userMessage("Hello"))
	if r, ok := errors.AsType[*client.Refusal](err); ok && r.Param == "messages" {
		notef("using the text as it is, as --raw does, because %v", r)
		return nil
	}
	g.chat = true
	return err
}

// encode returns the ids of a prompt that a tree can grow from.
func (g *grower) encode(ctx context.Context, p dataset.Prompt) (ids []int32, err error) {
	t := tokenized{Tokens: p.IDs}
	switch {
	case p.IDs != nil: // this refuses the ids that the model lacks
		err = g.client.Post(ctx, "/detokenize", map[string]any{"tokens": p.IDs}, new(struct{}))
	case p.Messages != nil:
		t, err = g.tokenize(ctx, map[string]any{"messages": json.RawMessage(p.Messages)})
	case g.chat:
		t, err = g.tokenize(ctx, userMessage(p.Text))
	default:
		t, err = g.tokenize(ctx, map[string]any{"prompt": p.Text})
	}
	switch n := len(t.Tokens); {
	case err != nil:
	case n == 0:
		err = mistakef("the prompt has no tokens; give it some text")
	case n >= g.maxModelLen:
		err = mistakef("the prompt has %d tokens, which leaves no room in a context of %d; shorten it, or raise --max-model-len", n, g.maxModelLen)
	default:
		_, err = g.tree.Resolve(g.maxModelLen-n, g.tagTokens)
	}
	return slices.Clone(t.Tokens), at(p, err) // decoding left spare capacity, and every row's ids are kept
}

func (g *grower) grow(ctx context.Context, ids []int32, seed int64) (engine.Rollout, error) {
	request := engine.RolloutRequest{Prompts: [][]int32{ids}, Tree: g.tree, Sampling: g.sampling}
	request.Sampling.Seed = &seed
	r, _, err := g.client.Rollout(ctx, request)
	return r, err
}

// at puts a prompt's place in its file before an error.
func at(p dataset.Prompt, err error) error {
	if err == nil || p.Where == "" {
		return err
	}
	return fmt.Errorf("%s: %w", p.Where, err)
}
