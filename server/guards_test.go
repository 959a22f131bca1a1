package server

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestOnANetworkNothingChangesWithoutAKey(t *testing.T) {
	for _, key := range []string{"", "k"} {
		s := start(t, setup{options: func(o *Options) { o.APIKey = key }, exposed: true})
		s.header.Set("Authorization", "Bearer "+key)
		s.complete(valid[completionsPath])
		for _, path := range []string{weightsPath, "/pause", "/resume", "/sleep", "/wake_up", "/reset_prefix_cache"} {
			equal(t, path+" is forbidden", s.post(path, "").status == http.StatusForbidden, key == "")
		}
	}
}

func TestAnotherSitesPageIsRefused(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.RunsDir = t.TempDir() }})
	own := strings.TrimPrefix(s.url, "http://")
	for _, c := range []struct {
		path, host, origin string
		want               int
	}{
		{"/resume", own, "", 200}, {"/resume", own, s.url, 200}, {"/resume", "localhost:9", "http://localhost:9", 200},
		{"/resume", "proxy.example", "", 200}, {"/v1/runs", "[::1]:9", "", 200},
		{"/resume", own, "http://other.example", 403}, {"/resume", own, "null", 403},
		{completionsPath, own, "http://127.0.0.1:9", 403},
		// A name that has been made to point here.
		{"/resume", "other.example:9", "http://other.example:9", 403}, {"/v1/runs", "other.example:9", "", 403},
	} {
		r, err := http.NewRequest(s.server.routes[c.path].Method, s.url+c.path, nil)
		check(t, err)
		r.Host = c.host
		if c.origin != "" {
			r.Header.Set("Origin", c.origin)
		}
		equal(t, fmt.Sprint(c), s.read(s.client.Do(r)).status, c.want)
	}
}

func TestPastALimitARequestIsRefusedByName(t *testing.T) {
	s := start(t, setup{})
	for field, value := range (object{
		"stop": slices.Repeat([]string{"a"}, 257), "bad_words": []string{strings.Repeat("a", 1025)},
		"stop_token_ids": make([]int, 4097),
		"max_width":      1<<16 + 1, "prompt": slices.Repeat([]string{"a"}, maxAnswers/8+1),
	}) {
		equal(t, "the field",
			refused(t, s.post(treePath, with(valid[treePath], object{field: value})), http.StatusBadRequest).Param,
			field)
	}
	nested := func(depth int) string {
		return `{"prompt": "[[\"[", "max_tokens": 1, "metadata": ` + strings.Repeat("[", depth) +
			strings.Repeat("]", depth) + "}"
	}
	parse[completion](t, s.post(completionsPath, nested(63)))
	refused(t, s.post(completionsPath, nested(64)), http.StatusBadRequest)
}

func TestAFullQueueIsA429UntilThereIsRoom(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.MaxQueuedAnswers = 10 }})
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	s.begin(ctx, completionsPath, endless[completionsPath]) // over the limit, but alone
	r := s.post(treePath, valid[treePath])
	equal(t, "the code and the wait",
		[]string{refused(t, r, http.StatusTooManyRequests).Code, r.header.Get("Retry-After")},
		[]string{"queue_full", "1"})
	leave()
	eventually(t, "there is room", func() bool { return s.post(treePath, valid[treePath]).status == http.StatusOK })
	eventually(t, "all is given back", func() bool {
		return s.server.answers.Used.Load()+s.server.bodies.Used.Load() == 0
	})
}

func TestBodiesShareACapOnMemory(t *testing.T) {
	s := start(t, setup{})
	s.server.bodies.Used.Add(s.server.bodies.Limit - 100)
	s.complete(valid[completionsPath])
	refused(t, s.post(completionsPath, with(valid[completionsPath], object{"user": strings.Repeat("a", 200)})),
		http.StatusTooManyRequests)
}

func TestSlowClientsAreLeftBehind(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.patience = 300 * time.Millisecond }})
	send := func(length int, body string) net.Conn {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, conn.(*net.TCPConn).SetReadBuffer(1024))
		fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", length, body)
		return conn
	}
	// A busy machine may keep this client from sending in time, so it tries until the server has heard it.
	for _, sent := range []int{10, 20_000} { // within what fasthttp reads first, and past it
		eventually(t, "the writer is refused", func() bool {
			writer := bufio.NewReader(send(100_000, strings.Repeat(" ", sent)))
			response, err := http.ReadResponse(writer, nil)
			if err != nil {
				return false
			}
			equal(t, "the class of the status", s.read(response, nil).status/100, 4)
			_, err = io.ReadAll(writer)
			return err == nil
		})
	}
	body := `{"prompt": "hi", "n": 1000, "max_tokens": 1000, "ignore_eos": true, "stream": true, "logprobs": 20}`
	eventually(t, "the reader's work has begun", func() bool {
		response, err := http.ReadResponse(bufio.NewReader(send(len(body), body)), nil) // its body stays unread
		return err == nil && response.StatusCode == http.StatusOK
	})
	eventually(t, "the reader's work has been dropped", func() bool {
		return s.engine.Stats().GeneratedTokens > 0 && s.idle()
	})
	if n := s.engine.Stats().GeneratedTokens; n >= 1_000_000 {
		t.Errorf("the engine went on to %d tokens", n)
	}
}

func TestTheSchemaHasEveryRouteAndField(t *testing.T) {
	s := start(t, setup{})
	schema := parse[struct {
		Paths map[string]map[string]struct {
			RequestBody struct {
				Content map[string]struct{ Schema struct{ Properties object } }
			}
		}
	}](t, s.get("/openapi.json"))
	equal(t, "routes", len(schema.Paths), len(s.server.routes))
	for path, fields := range fieldsOf {
		for _, field := range fields {
			if schema.Paths[path]["post"].RequestBody.Content["application/json"].Schema.Properties[field] == nil {
				t.Errorf("%s lacks %s", path, field)
			}
		}
	}
	equal(t, "eos_token", parse[object](t, s.get("/tokenizer_info"))["eos_token"], "<|im_end|>")
}

func TestThePageServesItsOwnFilesAndNamesABadQuery(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.RunsDir = "../trainer/testdata/runs" }})
	equal(t, "the chart library's licence", strings.Contains(s.get("/page/uplot/LICENSE").body, "MIT License"), true)
	for _, path := range []string{
		"/page/none.js", "/page/uplot", "/page/tsconfig.json", "/v1/runs/groups?run=none", "/v1/runs/config?run=none",
		"/v1/runs/groups?run=..", "/v1/runs/config?run=..",
	} {
		refused(t, s.get(path), http.StatusNotFound)
	}
	equal(t, "the field",
		refused(t, s.get("/v1/runs/metrics?run=0.1.0-ppo/run&columns=("), http.StatusBadRequest).Param, "columns")
}
