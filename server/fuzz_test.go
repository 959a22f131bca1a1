package server

import (
	"testing"

	"treepo/internal/options"
	"treepo/server/internal/httpx"
)

func FuzzRequest(f *testing.F) {
	f.Add(`{"prompt": [[1, 2], "a"], "stop": "b", "logit_bias": {"1": 2}, "stream_options": {"include_usage": true}, ` +
		`"n": 2, "tools": []}`)
	f.Add(`{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}], "chat_template_kwargs": {}, ` +
		`"ground_truths": [1]}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, request := range []any{
			new(completionRequest), new(chatRequest), new(treeRequest), new(tokenizeRequest),
		} {
			if err := options.Of(request).DecodeJSON([]byte(body), foreignField); err != nil && err.Error() == "" {
				t.Error("an error says nothing")
			}
		}
		_ = httpx.CheckShape([]byte(body))
	})
}
