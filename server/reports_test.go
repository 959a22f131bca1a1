package server

// These tests cover faults that users have reported in other servers.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"treepo/internal/testing/testmodel"
)

func TestSeededSamplesDifferAndReplay(t *testing.T) {
	s := start(t, setup{})
	request := object{"prompt": "Once upon a time", "n": 8, "max_tokens": 48, "stop": ".",
		"allowed_token_ids": ids("abcdefghijklmn ."), "return_token_ids": true, "logprobs": 2}
	seen, lengths := map[string]bool{}, map[int]bool{}
	for seed := range 3 { // nearby seeds must not share samples either
		request["seed"] = seed
		first := s.complete(request).Choices
		equal(t, "choices", len(first), 8)
		equal(t, "a second call", s.complete(request).Choices, first)
		equal(t, "the stream", s.joined(request), first)
		for _, c := range first {
			if len(c.Text) > 6 && seen[c.Text] {
				t.Errorf("seed %d gave %q again", seed, c.Text)
			}
			seen[c.Text], lengths[len(c.TokenIDs)] = true, true
		}
	}
	if len(seen) < 16 || len(lengths) < 4 {
		t.Errorf("24 samples have %d texts and %d lengths", len(seen), len(lengths))
	}
}

func TestIDsBeyondTheTokenizerNeverAppear(t *testing.T) {
	s := start(t, setup{})
	for _, mode := range []string{"raw", "tempered", "processed"} {
		var again [][]int32
		for _, c := range s.complete(object{"prompt": "hi", "temperature": 2, "n": 16, "max_tokens": 32, "seed": 1,
			"ignore_eos":       true,
			"return_token_ids": true, "logprobs": 20, "return_tokens_as_token_ids": true,
			"logprobs_mode": mode}).Choices {
			equal(t, "entries", len(c.Logprobs.Top), 32)
			for _, top := range c.Logprobs.Top { // each holds the chosen token too
				for name := range top {
					id, err := strconv.Atoi(strings.TrimPrefix(name, "token_id:"))
					if err != nil || id >= testmodel.Tokens {
						t.Fatalf("%s log-probs name %s", mode, name)
					}
				}
			}
			again = append(again, slices.Concat(c.PromptTokenIDs, c.TokenIDs))
		}
		equal(t, "answers to the answers", len(s.complete(object{"prompt": again, "max_tokens": 1}).Choices), 16)
	}
	for _, trajectory := range s.grow(with(smallTree,
		object{"temperature": 2, "ignore_eos": true})).Trees[0].Trajectories {
		s.complete(object{"prompt": trajectory.TokenIDs, "max_tokens": 1})
	}
}

func TestEchoScoresThePrompt(t *testing.T) {
	s := start(t, setup{})
	for _, prompt := range []string{"The sky is blue", "a", "héllo 世界"} {
		request := object{"prompt": prompt, "echo": true, "logprobs": 1, "max_tokens": 0, "seed": 1}
		response := s.complete(request)
		c, n := response.Choices[0], len(prompt)
		equal(t, "text and reason", []string{c.Text, c.FinishReason}, []string{prompt, "length"})
		equal(t, "usage", *response.Usage, counts{Prompt: n, Total: n})
		l := c.Logprobs
		equal(t, "entries", []int{len(l.Tokens), len(l.Values), len(l.Top), len(l.Offset)}, []int{n, n, n, n})
		if l.Values[0] != nil || l.Top[0] != nil || slices.Contains(l.Values[1:], nil) {
			t.Errorf("%q: the first entry alone should be null: %+v", prompt, l)
		}
		equal(t, "the stream", s.joined(request), response.Choices)

		// An evaluation drops the last entry, so it must be there even for EOS.
		for _, bias := range []object{nil, {fmt.Sprint(testmodel.TurnEnd): 100}} {
			more := s.complete(with(request, object{"max_tokens": 1, "logit_bias": bias})).Choices[0].Logprobs
			equal(t, "entries with a token", len(more.Values), n+1)
			equal(t, "the prompt's", scores{more.Tokens[:n], more.Values[:n], more.Top[:n], more.Offset[:n]}, l)
		}
	}
}

func TestScoresIgnoreThePrefixCache(t *testing.T) {
	dir := testmodel.Write(t, testmodel.Spec{})
	prompt := ids(strings.Repeat("0123456789abcdefghij", 5))
	changed := slices.Concat(prompt[:90], ids("ZZZZZZZZZZ"))
	score := func(s *site, prompt []int32) []*float32 {
		return s.complete(object{
			"prompt": prompt, "echo": true, "logprobs": 1, "max_tokens": 0,
		}).Choices[0].Logprobs.Values
	}
	want := score(start(t, setup{dir: dir}), prompt)
	wantChanged := score(start(t, setup{dir: dir}), changed)
	equal(t, "entries", len(want), 100)
	equal(t, "the shared start", wantChanged[:90], want[:90])

	warm := start(t, setup{dir: dir})
	warm.complete(object{"prompt": prompt})
	warm.complete(object{"prompt": prompt})
	eventually(t, "the cache has had a hit", func() bool { return warm.engine.Stats().CacheHits > 0 })
	equal(t, "warm scores", score(warm, prompt), want)
	equal(t, "and again", score(warm, prompt), want)
	equal(t, "with another end", score(warm, changed), wantChanged)
	ranked := warm.complete(object{"prompt": prompt, "prompt_logprobs": 0, "max_tokens": 1}).Choices[0].PromptLogprobs
	for i := 1; i < len(prompt); i++ {
		equal(t, "prompt_logprobs", ranked[i][prompt[i]].Logprob, *want[i])
	}
}

// eachLogprob visits the numbers that stand anywhere under a key with logprob in its name.
func eachLogprob(v any, inside bool, visit func(float64)) {
	switch v := v.(type) {
	case float64:
		if inside {
			visit(v)
		}
	case []any:
		for _, item := range v {
			eachLogprob(item, inside, visit)
		}
	case object:
		for key, item := range v {
			other := key == "text_offset" || key == "rank" || key == "bytes"
			eachLogprob(item, !other && (inside || strings.Contains(key, "logprob")), visit)
		}
	}
}

func TestLogprobsAreFinite(t *testing.T) {
	s := start(t, setup{})
	for _, mode := range []string{"raw", "tempered", "processed", "raw_logprobs", "processed_logprobs"} {
		for _, filter := range []object{
			{"temperature": 0.01, "top_p": 0.3}, {"top_k": 1}, {"temperature": 1e-30}, {"temperature": 0},
			{"min_p": 1}, {"allowed_token_ids": ids("a")}, {"min_tokens": 4, "repetition_penalty": 1e-6},
		} {
			for path, request := range map[string]object{
				completionsPath: {
					"prompt": "The sky", "echo": true, "logprobs": 5, "prompt_logprobs": 2, "max_tokens": 4,
				},
				chatPath: {"messages": userSays("hi"), "logprobs": true, "top_logprobs": 5, "max_tokens": 4},
				treePath: with(smallTree, object{
					"max_width": 2, "answer_start_tag": "So", "force_answer_remaining_token": 4,
				}),
			} {
				request = with(with(request, filter), object{"logprobs_mode": mode, "seed": 1})
				values := 0
				eachLogprob(parse[object](t, s.post(path, request)), false, func(v float64) {
					values++
					if v > 0 || v < -9999 {
						t.Fatalf("%s %v gave the log-prob %v", path, request, v)
					}
				})
				if values == 0 {
					t.Fatalf("%s %v gave no log-prob", path, request)
				}
			}
		}
	}
}

func TestEveryEOSEndsAndEveryOneIsIgnored(t *testing.T) {
	s := start(t, setup{})
	for _, eos := range []int32{testmodel.TurnEnd, testmodel.EndOfText} {
		request := object{
			"prompt": "hi", "logit_bias": object{fmt.Sprint(eos): 100}, "max_tokens": 8, "return_token_ids": true,
		}
		equal(t, "with EOS", s.complete(request).Choices[0], choice{
			FinishReason: "stop", TokenIDs: []int32{eos}, PromptTokenIDs: ids("hi"),
		})
		ignoring := with(request, object{"ignore_eos": true})
		c := s.complete(ignoring).Choices[0]
		equal(t, "ignoring it", []any{c.TokenIDs, c.FinishReason}, []any{slices.Repeat([]int32{eos}, 8), "length"})
		for _, want := range []struct {
			request object
			tokens  int
			reason  string
		}{{request, 1, "eos"}, {ignoring, 8, "length"}} {
			for _, got := range s.grow(want.request).Trees[0].Trajectories {
				equal(t, "a trajectory", []any{len(got.TokenIDs), got.FinishReason}, []any{want.tokens, want.reason})
			}
		}
	}
}

func TestEmptyPromptsHarmNobody(t *testing.T) {
	s := start(t, setup{})
	request := object{"prompt": "hi", "n": 2, "max_tokens": 500, "ignore_eos": true, "seed": 3}
	stream, err := s.open(t.Context(), http.MethodPost, completionsPath, with(request, object{"stream": true}))
	for _, path := range []string{completionsPath, treePath} {
		for _, prompt := range []string{`""`, `[""]`, `[]`, `[[]]`, `["hi", ""]`, `[[1], []]`} {
			for _, streamed := range []bool{false, true} {
				r := s.post(path, object{"prompt": json.RawMessage(prompt), "stream": streamed})
				equal(t, path+" "+prompt, refused(t, r, http.StatusBadRequest).Param, "prompt")
			}
		}
	}
	equal(t, "the stream", join(t, events[completion](t, s.read(stream, err))), s.complete(request).Choices)
}

func TestGenerationConfigDoesNotSample(t *testing.T) {
	plain := start(t, setup{})
	opinionated := start(t, setup{spec: testmodel.Spec{GenerationConfig: object{
		"repetition_penalty": 1.1, "top_k": 20, "temperature": 0.7, "top_p": 0.8, "max_new_tokens": 2,
		"do_sample": false,
	}}})
	request := object{"prompt": "Once upon a time", "seed": 5, "n": 4, "logprobs": 3, "logprobs_mode": "processed"}
	equal(t, "completions", opinionated.complete(request).Choices, plain.complete(request).Choices)
	equal(t, "trees", opinionated.grow(smallTree).Trees, plain.grow(smallTree).Trees)
}
