package cli

import (
	"context"
	"encoding/json"
	"errors"

	"treepo/engine"
	"treepo/internal/client"
	"treepo/internal/data/dataset"
	"treepo/internal/sys/badinput"
	"treepo/sampling"
	"treepo/tree"
)

// A grower turns prompts into trees, by way of a server.
type grower struct {
	client   *connection
	tree     tree.Options
	sampling sampling.Params

	maxModelLen, tagTokens int
}

type tokenized struct {
	Tokens      []int32 `json:"tokens"`
	MaxModelLen int     `json:"max_model_len"`
}

// meet learns what the checks of a prompt need from the model.
func (g *grower) meet(ctx context.Context) error {
	var tag tokenized
	err := g.client.Post(ctx, "/tokenize",
		map[string]any{"prompt": g.tree.ForcedText(), "add_special_tokens": false}, &tag)
	if err != nil {
		return err
	}
	g.maxModelLen, g.tagTokens = tag.MaxModelLen, len(tag.Tokens)
	_, err = g.tree.Resolve(g.maxModelLen-1, g.tagTokens) // what fails on the shortest prompt is no row's fault
	return err
}

// tokenize is a [dataset.Tokenize].
func (g *grower) tokenize(ctx context.Context, p dataset.Prompt, variables json.RawMessage) ([]int32, error) {
	if p.IDs != nil {
		_, err := g.decode(ctx, p.IDs) // this refuses the ids that the model lacks
		return p.IDs, err
	}
	request := map[string]any{"prompt": p.Text}
	if p.Messages != nil {
		request = map[string]any{"messages": json.RawMessage(p.Messages), "chat_template_kwargs": variables}
	}
	var t tokenized
	err := g.client.Post(ctx, "/tokenize", request, &t)
	if r, ok := errors.AsType[*client.Refusal](err); ok && r.Param == "messages" {
		err = dataset.ChatError{Err: err}
	} else if err != nil && !ok {
		err = connectionError{err}
	}
	return t.Tokens, err
}

// A connectionError is no fault of a prompt.
type connectionError struct{ error }

func (g *grower) decode(ctx context.Context, ids []int32) (string, error) {
	var decoded struct {
		Prompt string `json:"prompt"`
	}
	err := g.client.Post(ctx, "/detokenize", map[string]any{"tokens": ids}, &decoded)
	return decoded.Prompt, err
}

// encode returns the ids of each prompt, or nil for one that is dropped. It checks that a tree can grow from
// each, since a bad row must not end a run after hours.
func (g *grower) encode(ctx context.Context, e *dataset.Encoder, prompts []dataset.Prompt) ([][]int32, error) {
	if err := g.meet(ctx); err != nil {
		return nil, err
	}
	e.Tokenize, e.Decode = g.tokenize, g.decode
	all, err := e.Encode(ctx, "the data", prompts)
	if errors.As(err, new(connectionError)) {
		return nil, err
	} else if err != nil {
		return nil, badinput.Mark(err)
	}
	for i, ids := range all {
		if len(ids) >= g.maxModelLen {
			err = badinput.Errorf("the prompt has %d tokens, which leaves no room in a context of %d; "+
				"shorten it, or raise --max-model-len", len(ids), g.maxModelLen)
		} else {
			_, err = g.tree.Resolve(g.maxModelLen-len(ids), g.tagTokens)
		}
		if err != nil {
			return nil, prompts[i].At(err)
		}
	}
	return all, nil
}

func (g *grower) grow(ctx context.Context, ids []int32, seed int64) (engine.Rollout, error) {
	request := engine.RolloutRequest{Prompts: [][]int32{ids}, Tree: g.tree, Sampling: g.sampling}
	request.Sampling.Seed = &seed
	r, _, err := g.client.Rollout(ctx, request)
	return r, err
}
