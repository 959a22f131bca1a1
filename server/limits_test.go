package server

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"treepo/internal/testing/testmodel"
)

func TestWhatWouldTakeGigabytesIsRefusedBeforeAnyWork(t *testing.T) {
	s, prompt := start(t, setup{}), strings.Repeat("a", 1000)
	huge := strings.Repeat("a ", maxTextBytes/2+1)
	for _, c := range []struct {
		path    string
		request any
		cause   string
	}{
		{completionsPath, object{"prompt": prompt, "n": 4096, "max_tokens": 1, "echo": true, "logprobs": 20}, "n "},
		{completionsPath, object{"prompt": prompt, "n": 4096, "max_tokens": 1, "prompt_logprobs": 20}, "n "},
		{completionsPath, object{"prompt": huge}, "shorten it"},
		{treePath, object{"prompt": []string{"a", huge}}, "shorten it"},
		{"/tokenize", object{"prompt": huge}, "shorten it"},
		{chatPath, object{"messages": userSays(huge)}, "shorten it"},
		{completionsPath, `{"prompt": [` + strings.Repeat("[1],", 1<<21) + `[1]]}`, "split the batch"},
		{treePath, `{"prompt": [` + strings.Repeat("1,", 1<<22) + `1]}`, "split the batch"},
	} {
		if p := refused(t, s.post(c.path, c.request), http.StatusBadRequest); !strings.Contains(p.Message, c.cause) {
			t.Errorf("%s: %q is not in %q", c.path, c.cause, p.Message)
		}
	}
	equal(t, "prompt tokens", s.engine.Stats().PromptTokens, 0)
	cut := s.complete(object{"prompt": huge[:1<<20], "truncate_prompt_tokens": 9, "max_tokens": 1})
	equal(t, "tokens of a cut prompt", cut.Usage.Prompt, 9)
}

func TestALargeResponseHoldsWhatASmallOneDoes(t *testing.T) {
	s := start(t, setup{})
	request := object{"prompt": strings.Repeat("a", 500), "max_tokens": 2, "echo": true, "logprobs": 1, "seed": 3}
	small := s.complete(with(request, object{"n": 2}))
	large := s.complete(with(request, object{"n": 80}))
	equal(t, "the first choices", large.Choices[:2], small.Choices)
	equal(t, "choices, and their prompt", []int{len(large.Choices), large.Usage.Prompt}, []int{80, 500})
}

func TestAnAbortPassesAPushThatWaits(t *testing.T) {
	_, second, _ := another(t, 1)
	for _, path := range []string{"/pause?mode=abort", "/sleep?mode=abort"} {
		s := start(t, setup{})
		trees := s.begin(t.Context(), treePath, endless[treePath])
		var pushed *http.Response
		failed := make(chan error)
		go func() {
			var err error
			pushed, err = s.open(t.Context(), http.MethodPost, weightsPath+"?mode=wait", second.file())
			failed <- err
		}()
		eventually(t, "the push has come", func() bool {
			return s.server.inbox.received.Load() >= int64(len(second.file()))
		})
		parse[state](t, s.post(path, ""))
		equal(t, "the code", refused(t, s.read(trees()), http.StatusConflict).Code, "aborted")
		err := <-failed
		equal(t, "the version", parse[weightsResponse](t, s.read(pushed, err)).WeightVersion, 1)
	}
}

func TestAStalledUploadDoesNotHoldUpTheNext(t *testing.T) {
	t.Parallel()
	_, second, want := another(t, 1)
	s, whole := start(t, setup{options: func(o *Options) { o.patience = time.Hour }}), second.file()
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	check(t, err)
	fmt.Fprintf(conn, "POST /v1/weights HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s",
		len(whole), whole[:len(whole)-9])
	eventually(t, "the upload has begun", s.server.inbox.uploading.Load)
	equal(t, "the code", refused(t, s.post(weightsPath, whole), http.StatusConflict).Code, "upload_stalled")
	check(t, conn.Close())
	s.push("", whole)
	s.serves("afterwards", want, 1)
}

func TestNewerChatFields(t *testing.T) {
	dir := testmodel.Write(t, testmodel.Spec{})
	check(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("effort {{ reasoning_effort }}"), 0o600))
	request := object{"messages": userSays("hi"), "max_tokens": 1, "return_token_ids": true,
		"reasoning_effort": "low", "prompt_cache_options": object{"ttl": "30m"}}
	got := parse[struct {
		IDs []int32 `json:"prompt_token_ids"`
	}](t, start(t, setup{dir: dir}).post(chatPath, request))
	equal(t, "the prompt", bytesOf(got.IDs), "effort low")
}
