//go:build openai

package server

import (
	"errors"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func (s *site) openAI(key string) *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(s.url+"/v1"), option.WithAPIKey(key),
		option.WithHTTPClient(s.client), option.WithMaxRetries(0)))
}

func TestOpenAIClientCompletes(t *testing.T) {
	s := start(t, setup{})
	client := s.openAI("none")
	params := openai.CompletionNewParams{
		Model:     servedName,
		Prompt:    openai.CompletionNewParamsPromptUnion{OfArrayOfStrings: []string{"a", "bc"}},
		Stop:      openai.CompletionNewParamsStopUnion{OfString: openai.String("zz")},
		LogitBias: map[string]int64{"256": -100, "258": -100},
		N:         openai.Int(2), Seed: openai.Int(0), Logprobs: openai.Int(2), MaxTokens: openai.Int(9),
	}
	want := s.complete(object{
		"prompt": []string{"a", "bc"}, "logit_bias": params.LogitBias, "n": 2, "seed": 0, "logprobs": 2,
		"max_tokens": 9,
	}).Choices
	whole, err := client.Completions.New(t.Context(), params)
	check(t, err)
	equal(t, "choices and tokens", []int64{int64(len(whole.Choices)), whole.Usage.TotalTokens}, []int64{4, 3 + 4*9})

	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream, texts := client.Completions.NewStreaming(t.Context(), params), make([]string, 4)
	for stream.Next() {
		for _, c := range stream.Current().Choices {
			texts[c.Index] += c.Text
		}
	}
	check(t, stream.Err())
	equal(t, "the stream's tokens", stream.Current().Usage.TotalTokens, whole.Usage.TotalTokens)
	for i, c := range whole.Choices {
		equal(t, "a choice",
			[]any{c.Text, texts[i], string(c.FinishReason), c.Logprobs.Tokens, float32(c.Logprobs.TokenLogprobs[8])},
			[]any{want[i].Text, want[i].Text, "length", want[i].Logprobs.Tokens, *want[i].Logprobs.Values[8]})
	}
}

func TestOpenAIClientChats(t *testing.T) {
	s := start(t, setup{})
	client := s.openAI("none")
	params := openai.ChatCompletionNewParams{
		Model:     servedName,
		Messages:  []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
		LogitBias: map[string]int64{"256": -100, "258": -100},
		Seed:      openai.Int(3), Logprobs: openai.Bool(true), TopLogprobs: openai.Int(3),
		MaxTokens: openai.Int(2), MaxCompletionTokens: openai.Int(12),
	}
	want := s.complete(object{
		"prompt": chatIDs("hi"), "logit_bias": params.LogitBias, "seed": 3, "max_tokens": 12, "logprobs": 0,
		"return_token_ids": true,
	}).Choices[0]
	whole, err := client.Chat.Completions.New(t.Context(), params)
	check(t, err)

	streamed := params
	streamed.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := client.Chat.Completions.NewStreaming(t.Context(), streamed)
	var sum openai.ChatCompletionAccumulator
	var finished []string
	for stream.Next() {
		equal(t, "the chunk is taken", sum.AddChunk(stream.Current()), true)
		if content, ok := sum.JustFinishedContent(); ok {
			finished = append(finished, content)
		}
	}
	check(t, stream.Err())
	equal(t, "finished messages", finished, []string{want.Text})

	for _, got := range []openai.ChatCompletion{*whole, sum.ChatCompletion} {
		c := got.Choices[0]
		equal(t, "the choice", []any{
			string(c.Message.Role), c.Message.Content, c.FinishReason, got.Usage.CompletionTokens,
			len(c.Logprobs.Content),
		},
			[]any{"assistant", want.Text, "length", int64(12), 12})
		for i, token := range c.Logprobs.Content {
			equal(t, "a token", []any{float32(token.Logprob), token.Bytes, len(token.TopLogprobs)}, []any{
				*want.Logprobs.Values[i], []int64{int64(want.TokenIDs[i])}, 3,
			})
		}
	}

	params.Messages = append(params.Messages, whole.Choices[0].Message.ToParam(), openai.UserMessage("more"))
	next, err := client.Chat.Completions.New(t.Context(), params)
	check(t, err)
	equal(t, "the next turn's prompt", next.Usage.PromptTokens,
		int64(len(chatIDs("hi"))+len(want.Text)+2+len(chatIDs("more"))))
}

func TestOpenAIClientListsModels(t *testing.T) {
	for _, name := range []string{servedName, "/models/my tiny/"} {
		client := start(t, setup{options: func(o *Options) { o.ServedModelName = name }}).openAI("none")
		page, err := client.Models.List(t.Context())
		check(t, err)
		card, err := client.Models.Get(t.Context(), name)
		check(t, err)
		equal(t, "the cards",
			[]any{len(page.Data), page.Data[0].ID, card.ID, card.JSON.ExtraFields["max_model_len"].Raw()},
			[]any{1, name, name, "1024"})
	}
}

func TestOpenAIClientReadsErrors(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.APIKey = "key" }})
	for _, c := range []struct {
		key, model  string
		topP        float64
		status      int
		param, code string
	}{
		{"wrong", servedName, 1, http.StatusUnauthorized, "", "invalid_api_key"},
		{"key", "other", 1, http.StatusNotFound, "model", "model_not_found"},
		{"key", servedName, 2, http.StatusBadRequest, "top_p", ""},
	} {
		params := openai.ChatCompletionNewParams{
			Model: c.model, TopP: openai.Float(c.topP),
			Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
		}
		chat := s.openAI(c.key).Chat.Completions
		_, plain := chat.New(t.Context(), params)
		for _, err := range []error{plain, chat.NewStreaming(t.Context(), params).Err()} {
			got, ok := errors.AsType[*openai.Error](err)
			if !ok {
				t.Fatalf("got %v; want a %d", err, c.status)
			}
			equal(t, "the error", []any{got.StatusCode, got.Param, got.Code}, []any{c.status, c.param, c.code})
		}
	}
}
