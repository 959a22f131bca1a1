package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"treepo/engine"
	"treepo/internal/rollout/episode"
	"treepo/internal/sys/ram"
	"treepo/internal/testing/testmodel"
)

const (
	completionsPath = "/v1/completions"
	chatPath        = "/v1/chat/completions"
	treePath        = "/v1/tree_rollout"
	servedName      = "owner/tiny"
)

type object = map[string]any

// with returns a copy of a request that has more fields.
func with(request, more object) object {
	merged := maps.Clone(request)
	maps.Copy(merged, more)
	return merged
}

func userSays(text string) []object { return []object{{"role": "user", "content": text}} }

// ids tokenizes as the tiny model does: a token for each byte.
func ids(text string) []int32 {
	tokens := make([]int32, len(text))
	for i := range tokens {
		tokens[i] = int32(text[i])
	}
	return tokens
}

func bytesOf(tokens []int32) string {
	text := make([]byte, len(tokens))
	for i, id := range tokens {
		text[i] = byte(id)
	}
	return string(text)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Fatalf("%s:\n got %.1500s\nwant %.1500s", what, g, w)
	}
}

// eventually waits for something that must happen; the limit only keeps a failure from hanging.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

type setup struct {
	spec      testmodel.Spec
	dir       string // of the model, in place of spec
	options   func(*Options)
	episodes  func(*episode.Store)
	cache     ram.Bytes
	precision string
	exposed   bool // it takes its address for one on the network
}

// A site is a server of the tiny model on a loopback port, and a client of it.
type site struct {
	t      *testing.T
	url    string
	engine *engine.Engine
	server *Server
	client *http.Client
	header http.Header
}

type exposedListener struct{ net.Listener }

func (exposedListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func start(t *testing.T, c setup) *site {
	t.Helper()
	if c.dir == "" {
		c.dir = testmodel.Write(t, c.spec)
	}
	e, err := engine.Open(t.Context(), engine.Options{
		Model: c.dir, Device: testmodel.Device(), Threads: 1, KVCacheMemory: cmp.Or(c.cache, 8<<20),
		Precision: c.precision,
	})
	check(t, err)
	o := DefaultOptions()
	o.ServedModelName, o.Log = servedName, t.Output()
	if c.options != nil {
		c.options(&o)
	}
	s, err := New(e, o)
	check(t, err)
	if c.episodes != nil {
		c.episodes(episode.StoreOf(s))
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	url := "http://" + l.Addr().String()
	if c.exposed {
		l = exposedListener{l}
	}
	served := make(chan error, 1)
	go func() { served <- s.Serve(l) }()
	client := &http.Client{Transport: new(http.Transport)}
	t.Cleanup(func() {
		client.CloseIdleConnections()
		_ = s.Shutdown(t.Context()) // which has ended, so nothing is waited for
		check(t, <-served)
		e.Close()
	})
	return &site{t, url, e, s, client, http.Header{}}
}

// open returns once the headers have come. A string is sent as it is, and anything else as JSON.
func (s *site) open(ctx context.Context, method, path string, request any) (*http.Response, error) {
	body, ok := request.(string)
	if !ok {
		data, err := json.Marshal(request)
		if err != nil {
			return nil, err
		}
		body = string(data)
	}
	r, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = s.header.Clone()
	return s.client.Do(r)
}

type result struct {
	status int
	header http.Header
	body   string
}

func (s *site) read(response *http.Response, err error) result {
	s.t.Helper()
	check(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(s.t, err)
	return result{response.StatusCode, response.Header, string(body)}
}

func (s *site) get(path string) result {
	s.t.Helper()
	return s.read(s.open(s.t.Context(), http.MethodGet, path, ""))
}

func (s *site) post(path string, request any) result {
	s.t.Helper()
	return s.read(s.open(s.t.Context(), http.MethodPost, path, request))
}

func parse[T any](t *testing.T, r result) (v T) {
	t.Helper()
	if r.status != http.StatusOK || r.header.Get("Content-Type") != "application/json" {
		t.Fatalf("got %d, %s: %s", r.status, r.header.Get("Content-Type"), r.body)
	}
	check(t, json.Unmarshal([]byte(r.body), &v))
	return v
}

// events checks the framing of a stream, and returns what came before [DONE].
func events[T any](t *testing.T, r result) (list []T) {
	t.Helper()
	body, done := strings.CutSuffix(r.body, "data: [DONE]\n\n")
	if r.status != http.StatusOK || r.header.Get("Content-Type") != "text/event-stream" || !done {
		t.Fatalf("got %d, %s: %.1000s", r.status, r.header.Get("Content-Type"), r.body)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(body, "\n\n"), "\n\n") {
		if name, rest, named := strings.Cut(event, "\n"); named && strings.HasPrefix(name, "event: ") {
			event = rest
		}
		data, ok := strings.CutPrefix(event, "data: ")
		if !ok || strings.Contains(data, "\n") {
			t.Fatalf("an event is %q", event)
		}
		var v T
		check(t, json.Unmarshal([]byte(data), &v))
		list = append(list, v)
	}
	return list
}

type problem struct{ Message, Type, Param, Code string }

func refused(t *testing.T, r result, status int) problem {
	t.Helper()
	var body struct{ Error problem }
	if err := json.Unmarshal([]byte(r.body), &body); err != nil || r.status != status || body.Error.Message == "" {
		t.Fatalf("got %d %.300s; want an error object under %d", r.status, r.body, status)
	}
	return body.Error
}

// These types read responses as a client would, apart from the ones that write them.
type (
	completion struct {
		ID, Object, Model string
		WeightVersion     *int64 `json:"weight_version"`
		Choices           []choice
		Usage             *counts
		Error             *problem
	}
	choice struct {
		Index          int
		Text           string
		FinishReason   string  `json:"finish_reason"`
		StopReason     any     `json:"stop_reason"`
		TokenIDs       []int32 `json:"token_ids"`
		PromptTokenIDs []int32 `json:"prompt_token_ids"`
		PromptLogprobs []map[int32]struct {
			Logprob float32
			Rank    int
		} `json:"prompt_logprobs"`
		Logprobs scores
	}
	scores struct {
		Tokens []string
		Values []*float32           `json:"token_logprobs"`
		Top    []map[string]float32 `json:"top_logprobs"`
		Offset []int                `json:"text_offset"`
	}
	counts struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Trajectory int `json:"trajectory_tokens"`
		Total      int `json:"total_tokens"`
	}
)

func (s *site) complete(request object) completion {
	s.t.Helper()
	return parse[completion](s.t, s.post(completionsPath, request))
}

// joined streams a request, and puts each choice together from its pieces.
func (s *site) joined(request object) []choice {
	s.t.Helper()
	return join(s.t, events[completion](s.t, s.post(completionsPath, with(request, object{"stream": true}))))
}

func join(t *testing.T, chunks []completion) (choices []choice) {
	t.Helper()
	for _, chunk := range chunks {
		if chunk.Error != nil || chunk.ID != chunks[0].ID {
			t.Fatalf("a chunk of %s is %+v, with the error %v", chunks[0].ID, chunk, chunk.Error)
		}
		for _, p := range chunk.Choices {
			for len(choices) <= p.Index {
				choices = append(choices, choice{Index: len(choices)})
			}
			c := &choices[p.Index]
			equal(t, fmt.Sprint("the finish reason before a piece of choice ", p.Index), c.FinishReason, "")
			c.Text += p.Text
			c.FinishReason, c.StopReason = p.FinishReason, cmp.Or(p.StopReason, c.StopReason)
			c.TokenIDs = append(c.TokenIDs, p.TokenIDs...)
			c.PromptTokenIDs = append(c.PromptTokenIDs, p.PromptTokenIDs...)
			c.PromptLogprobs = append(c.PromptLogprobs, p.PromptLogprobs...)
			l, q := &c.Logprobs, p.Logprobs
			*l = scores{
				append(l.Tokens, q.Tokens...), append(l.Values, q.Values...), append(l.Top, q.Top...),
				append(l.Offset, q.Offset...),
			}
		}
	}
	return choices
}
