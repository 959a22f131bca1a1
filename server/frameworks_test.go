package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// These hold what the clients of verifiers, Harbor and NeMo Gym rely on.

const tokensPath = "/inference/v1/generate"

func TestIdsInAndOutRunToTheContextAndNameTheirTokens(t *testing.T) {
	s := start(t, setup{})
	prompt := ids(strings.Repeat("a", s.engine.Info().MaxModelLen-40))
	got := parse[struct {
		Choices []struct {
			TokenIDs []int32 `json:"token_ids"`
			Logprobs struct{ Content []struct{ Token string } }
		}
	}](t, s.post(tokensPath, object{"token_ids": prompt, "sampling_params": object{"logprobs": 1, "ignore_eos": true}}))
	c := got.Choices[0]
	equal(t, "tokens", len(c.TokenIDs), 40)
	for i, id := range c.TokenIDs {
		equal(t, "the token", c.Logprobs.Content[i].Token, fmt.Sprint("token_id:", id))
	}
}

func TestASessionIDIsAccepted(t *testing.T) {
	s := start(t, setup{})
	parse[object](t, s.post(chatPath, object{"messages": userSays("a"), "max_tokens": 1, "session_id": "s"}))
}

func TestEachErrorOverTheContextHasTheWordsThatClientsSeek(t *testing.T) {
	s := start(t, setup{})
	context := s.engine.Info().MaxModelLen
	long, full := strings.Repeat("a", context+1), strings.Repeat("a", context)
	for _, c := range []struct {
		path    string
		request object
	}{
		{completionsPath, object{"prompt": long}},
		{completionsPath, object{"prompt": full}},
		{completionsPath, object{"prompt": "a", "max_tokens": context}},
		{completionsPath, object{"prompt": strings.Repeat("a", maxTextBytes+1)}},
		{chatPath, object{"messages": userSays(long)}},
		{chatPath, object{"messages": userSays("a"), "max_completion_tokens": context}},
		{"/v1/responses", object{"input": long}},
		{treePath, object{"prompt": long}},
		{tokensPath, object{"token_ids": ids(long)}},
		{tokensPath, object{"token_ids": ids(full)}},
	} {
		p := refused(t, s.post(c.path, c.request), http.StatusBadRequest)
		if !strings.Contains(p.Message, "maximum context length") {
			t.Errorf("%s: %s", c.path, p.Message)
		}
	}
}
