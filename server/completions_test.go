package server

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"treepo/engine"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
)

func TestBatchIsEachPromptAlone(t *testing.T) {
	s := start(t, setup{})
	request := object{"n": 3, "seed": 2, "ignore_eos": true, "logprobs": 1, "return_token_ids": true}
	batch := s.complete(with(request, object{"prompt": []any{"ab", ids("cde")}}))
	equal(t, "the envelope", []any{batch.Object, batch.Model, batch.WeightVersion}, []any{
		"text_completion", servedName, new(int64(0)),
	})
	equal(t, "usage", *batch.Usage, counts{Prompt: 5, Completion: 6 * 16, Total: 5 + 6*16})
	want := slices.Concat(s.complete(with(request, object{"prompt": ids("ab")})).Choices,
		s.complete(with(request, object{"prompt": "cde"})).Choices)
	for i := range want {
		want[i].Index = i
	}
	equal(t, "choices", batch.Choices, want)
}

func TestJSONKeepsTheEnginesBits(t *testing.T) {
	s := start(t, setup{})
	params := sampling.DefaultParams()
	params.Seed, params.IgnoreEOS = new(int64(9)), true
	want, err := s.engine.Generate(t.Context(), engine.GenerateRequest{
		Prompts: [][]int32{ids("hi")}, N: 1, Sampling: params, MaxTokens: 200,
	})
	check(t, err)
	sampled := s.complete(object{
		"prompt": "hi", "seed": 9, "ignore_eos": true, "max_tokens": 200, "logprobs": 0, "return_token_ids": true,
	}).Choices[0]
	scored := s.complete(object{
		"prompt": slices.Concat(ids("hi"), sampled.TokenIDs), "echo": true, "max_tokens": 0, "logprobs": 0,
	}).Choices[0]
	equal(t, "tokens", len(want[0].Answers[0].Tokens), 200)
	for i, token := range want[0].Answers[0].Tokens {
		bits := math.Float32bits(token.Logprob)
		got := []uint32{math.Float32bits(*sampled.Logprobs.Values[i]), math.Float32bits(*scored.Logprobs.Values[2+i])}
		equal(t, fmt.Sprint("sampled and scored token ", i), got, []uint32{bits, bits})
	}
}

func TestStreamsKeepCharactersWhole(t *testing.T) {
	s := start(t, setup{})
	// The model spells these a byte at a time, and often wrongly.
	request := object{
		"prompt": "hi", "n": 32, "max_tokens": 60, "seed": 1, "temperature": 5, "allowed_token_ids": ids("é世😀a"),
		"return_token_ids": true,
	}
	streamed := s.joined(request)
	equal(t, "the stream", streamed, s.complete(request).Choices)
	sizes := map[int]bool{}
	for _, c := range streamed {
		want := strings.ToValidUTF8(bytesOf(c.TokenIDs), "")
		equal(t, "the valid characters", strings.ReplaceAll(c.Text, "\ufffd", ""), want)
		for _, r := range want {
			sizes[utf8.RuneLen(r)] = true
		}
	}
	equal(t, "the sizes of the characters spelled", sizes, map[int]bool{1: true, 2: true, 3: true, 4: true})
}

func TestStreamsHoldBackAStop(t *testing.T) {
	s := start(t, setup{})
	stopped := 0
	for _, stop := range []string{"abc", "aab", "bbb", "aé"} {
		for _, keep := range []bool{false, true} {
			request := object{"prompt": "hi", "n": 16, "max_tokens": 30, "seed": 4, "temperature": 5,
				"stop":              []string{stop, "zzz"},
				"allowed_token_ids": ids(stop + "c"), "include_stop_str_in_output": keep, "return_token_ids": true}
			streamed := s.joined(request)
			equal(t, "the stream", streamed, s.complete(request).Choices)
			for _, c := range streamed {
				want, after, found := strings.Cut(bytesOf(c.TokenIDs), stop)
				end := []any{"length", nil, ""}
				if found {
					end = []any{"stop", stop, ""}
					stopped++
				}
				if found && keep {
					want += stop
				}
				equal(t, "the end", []any{c.FinishReason, c.StopReason, after}, end)
				equal(t, "the text", strings.ReplaceAll(c.Text, "\ufffd", ""), strings.ToValidUTF8(want, ""))
			}
		}
	}
	if stopped < 16 || stopped == 128 {
		t.Errorf("%d of 128 samples stopped; the test needs both kinds", stopped)
	}
}

func TestStopTokenIsReported(t *testing.T) {
	s := start(t, setup{})
	for _, id := range []int32{0, 'x'} {
		c := s.complete(object{
			"prompt": "hi", "stop_token_ids": []int32{id}, "logit_bias": object{fmt.Sprint(id): 100},
			"return_token_ids": true,
		}).Choices[0]
		equal(t, "the end", []any{c.FinishReason, c.StopReason, c.TokenIDs}, []any{"stop", float64(id), []int32{id}})
	}
}

func TestStreamUsage(t *testing.T) {
	s := start(t, setup{})
	request := object{"prompt": "hi", "n": 2, "max_tokens": 5, "ignore_eos": true, "stream": true}
	for _, c := range []struct{ final, running bool }{{false, false}, {true, false}, {true, true}} {
		request["stream_options"] = object{"include_usage": c.final, "continuous_usage_stats": c.running}
		chunks := events[completion](t, s.post(completionsPath, request))
		last := chunks[len(chunks)-1]
		if c.final {
			equal(t, "the last chunk", []any{last.Choices, *last.Usage}, []any{
				[]choice{}, counts{Prompt: 2, Completion: 10, Total: 12},
			})
			chunks = chunks[:len(chunks)-1]
		}
		for _, chunk := range chunks {
			equal(t, "choices, and whether there is usage",
				[]any{len(chunk.Choices), chunk.Usage != nil}, []any{1, c.running})
		}
	}
}

func TestOffsetsCountCodePoints(t *testing.T) {
	s := start(t, setup{})
	request := object{"max_tokens": 2, "logprobs": 0, "allowed_token_ids": ids("z"), "echo": true}
	for _, c := range []struct {
		prompt  any
		text    string
		offsets []int
	}{
		{"aé世b", "aé世bzz", []int{0, 1, 1, 2, 2, 2, 3, 4, 5}},
		{"é<|im_end|>b", "é<|im_end|>bzz", []int{0, 0, 1, 11, 12, 13}},
		{[]int32{'a', testmodel.TurnEnd, 'b'}, "abzz", []int{0, 1, 1, 2, 3}},
	} {
		request["prompt"] = c.prompt
		got := s.complete(request).Choices
		equal(t, "text and offsets", []any{got[0].Text, got[0].Logprobs.Offset}, []any{c.text, c.offsets})
		equal(t, "the stream", s.joined(request), got)
	}
	request["echo"] = false
	equal(t, "without echo", s.complete(request).Choices[0].Logprobs.Offset, []int{0, 1})
}

func TestTopLogprobsHoldTheChosenToken(t *testing.T) {
	s := start(t, setup{})
	request := object{
		"prompt": "hi", "max_tokens": 40, "ignore_eos": true, "seed": 1, "logprobs": 2,
		"return_tokens_as_token_ids": true,
	}
	l, sizes := s.complete(request).Choices[0].Logprobs, map[int]bool{}
	for i, top := range l.Top {
		equal(t, "the chosen token", top[l.Tokens[i]], *l.Values[i])
		sizes[len(top)] = true
	}
	equal(t, "the sizes", sizes, map[int]bool{2: true, 3: true})

	// Half of the bytes print alike, and none of them may hide a greedy one.
	l = s.complete(with(request, object{
		"temperature": 0, "logprobs": 20, "return_tokens_as_token_ids": false,
	})).Choices[0].Logprobs
	for i, top := range l.Top {
		equal(t, "the greedy token", top[l.Tokens[i]], *l.Values[i])
		for name, logprob := range top {
			if logprob > *l.Values[i] || !utf8.ValidString(name) {
				t.Errorf("%q has %v beside the greedy %v", name, logprob, *l.Values[i])
			}
		}
	}
}

func TestPromptLogprobsRank(t *testing.T) {
	s := start(t, setup{})
	prompt := ids("The sky is blue")
	list := s.complete(object{"prompt": prompt, "prompt_logprobs": 3, "max_tokens": 1}).Choices[0].PromptLogprobs
	equal(t, "entries, and whether the first is null", []any{len(list), list[0] == nil}, []any{len(prompt), true})
	for i := 1; i < len(prompt); i++ {
		own, ok := list[i][prompt[i]]
		if want := 3 + min(1, max(0, own.Rank-3)); !ok || len(list[i]) != want {
			t.Fatalf("token %d has %v", i, list[i])
		}
		for _, other := range list[i] {
			equal(t, "a lower rank is likelier", other.Rank < own.Rank, other.Logprob > own.Logprob)
		}
	}
}

func TestLogprobsModeDefaults(t *testing.T) {
	plain := start(t, setup{})
	flagged := start(t, setup{options: func(o *Options) { o.LogprobsMode = "processed_logprobs" }})
	fields := object{"prompt": "hi", "seed": 1, "temperature": 0.5, "top_k": 2, "max_tokens": 6, "logprobs": 0}
	for fallback, values := range map[string]func(*site, any) string{
		"raw": func(s *site, mode any) string {
			return fmt.Sprint(s.complete(with(fields, object{"logprobs_mode": mode})).Choices[0].Logprobs.Top)
		},
		"tempered": func(s *site, mode any) string {
			return fmt.Sprint(s.grow(with(fields, object{"logprobs_mode": mode})).Trees[0].Nodes[0].Logprobs)
		},
	} {
		equal(t, "the default", values(plain, nil), values(plain, fallback))
		equal(t, "the server's default", values(flagged, nil), values(plain, "processed"))
		equal(t, "the request's choice", values(flagged, fallback), values(plain, fallback))
		equal(t, "distinct modes", len(map[string]bool{
			values(plain, "raw"): true, values(plain, "tempered"): true, values(plain, "processed"): true,
		}), 3)
	}
}

func TestPromptAndAnswerMayFillTheContext(t *testing.T) {
	s := start(t, setup{spec: testmodel.Spec{Config: object{"max_position_embeddings": 64}}})
	long := strings.Repeat("a", 60)
	equal(t, "usage", s.complete(object{"prompt": long, "max_tokens": 4, "ignore_eos": true}).Usage.Total, 64)
	equal(t, "scoring",
		s.complete(object{"prompt": long + "bbbb", "max_tokens": 0, "echo": true, "logprobs": 0}).Usage.Total, 64)
	equal(t, "a chat",
		parse[completion](t, s.post(chatPath, object{"messages": userSays("hi"), "ignore_eos": true})).Usage.Total, 64)
	equal(t, "a tree", len(s.grow(object{"prompt": long, "ignore_eos": true}).Trees[0].Trajectories[0].TokenIDs), 4)
	cut := s.complete(object{"prompt": long + long + "xyz", "truncate_prompt_tokens": 4, "return_token_ids": true})
	equal(t, "a truncated prompt", cut.Choices[0].PromptTokenIDs, ids("axyz"))
}
