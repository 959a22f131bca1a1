package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"treepo/server/internal/httpx"

	"github.com/valyala/fasthttp"
)

// endless has requests for a million tokens, which no test waits for.
var endless = map[string]object{
	completionsPath: {"prompt": "hi", "n": 1000, "max_tokens": 1000, "ignore_eos": true},
	chatPath:        {"messages": userSays("hi"), "n": 1000, "max_tokens": 1000, "ignore_eos": true},
	// Its stream is silent until a node ends, so no failed write can tell that the client has left.
	treePath: {"prompt": "hi", "n": 1000, "max_token_per_step": 1000, "max_depth": 1, "ignore_eos": true},
}

func (s *site) idle() bool {
	stats := s.engine.Stats()
	return stats.Running == 0 && stats.Waiting == 0 && stats.PagesInUse == 0
}

// begin sends a request, and returns once the engine is at work on it. Then wait gives the response.
func (s *site) begin(ctx context.Context, path string, request object) (wait func() (*http.Response, error)) {
	s.t.Helper()
	var response *http.Response
	failed := make(chan error, 1)
	before := s.engine.Stats().GeneratedTokens
	go func() {
		var err error
		response, err = s.open(ctx, http.MethodPost, path, request)
		failed <- err
	}()
	eventually(s.t, "the work has begun", func() bool { return s.engine.Stats().GeneratedTokens > before })
	return func() (*http.Response, error) {
		err := <-failed
		return response, err
	}
}

func TestAClientThatLeavesFreesItsWork(t *testing.T) {
	for path, request := range endless {
		for _, stream := range []bool{false, true} {
			t.Run(fmt.Sprint(path, " stream=", stream), func(t *testing.T) {
				s := start(t, setup{})
				ctx, leave := context.WithCancel(t.Context())
				wait := s.begin(ctx, path, with(request, object{"stream": stream}))
				leave()
				if response, err := wait(); err == nil {
					response.Body.Close()
				}
				eventually(t, "the request is aborted", func() bool {
					return s.metrics()["treepo:requests_aborted_total"] == 1
				})
				eventually(t, "the engine is idle", s.idle)
				if n := s.engine.Stats().GeneratedTokens; n >= 500_000 {
					t.Errorf("the engine went on to %d tokens", n)
				}
				s.complete(valid[completionsPath])
			})
		}
	}
}

func TestWorkThatIsCutShortEndsInAnError(t *testing.T) {
	for name, cut := range map[string]func(*site){
		"shutdown": func(s *site) {
			now, cancel := context.WithCancel(s.t.Context())
			cancel()
			equal(s.t, "the shutdown's error", s.server.Shutdown(now), context.Canceled)
		},
		"closed engine": func(s *site) {
			s.engine.Close()
			refused(s.t, s.get("/health"), http.StatusServiceUnavailable)
			refused(s.t, s.post(completionsPath, valid[completionsPath]), http.StatusServiceUnavailable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, setup{})
			plain := s.begin(t.Context(), treePath, endless[treePath])
			stream, err := s.open(t.Context(), http.MethodPost, treePath,
				with(endless[treePath], object{"stream": true}))
			cut(s)
			equal(t, "the type", refused(t, s.read(plain()), http.StatusServiceUnavailable).Type, "server_error")
			chunks := events[completion](t, s.read(stream, err))
			if last := chunks[len(chunks)-1]; last.Error == nil || last.Error.Type != "server_error" {
				t.Errorf("the stream ended with %+v", last)
			}
		})
	}
}

func TestShutdownLetsRequestsFinish(t *testing.T) {
	s := start(t, setup{})
	wait := s.begin(t.Context(), completionsPath, with(endless[completionsPath], object{"n": 2}))
	check(t, s.server.Shutdown(t.Context()))
	equal(t, "tokens", parse[completion](t, s.read(wait())).Usage.Completion, 2000)
}

func TestAPanicIsA500(t *testing.T) {
	var log strings.Builder
	s := start(t, setup{options: func(o *Options) { o.Log = &log }})
	var c fasthttp.RequestCtx
	s.server.routes["/bug"] = httpx.Route{
		Method: fasthttp.MethodGet, Handle: func(*fasthttp.RequestCtx) error { panic(errors.New("oops")) },
	}
	c.Request.SetRequestURI("/bug")
	s.server.handle(&c)
	p := refused(t, result{status: c.Response.StatusCode(), body: string(c.Response.Body())},
		http.StatusInternalServerError)
	equal(t, "a stack in the message and in the log",
		[]bool{strings.Contains(p.Message, ".go:"), strings.Contains(log.String(), ".go:")}, []bool{false, true})
}

func TestRawConnections(t *testing.T) {
	s := start(t, setup{})
	const body = `{"prompt": "hi"}`
	request := func(length int, body string) string {
		return fmt.Sprintf("POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", length, body)
	}
	for _, c := range []struct {
		name, sent string
		hangUp     bool
		want       []int
	}{
		{"pipelined", request(len(body), body) + request(len(body), body), false, []int{200, 200}},
		{"cut short", request(200_000, body+strings.Repeat(" ", 100_000)), true, []int{400}},
		{"not HTTP", "hello\r\n\r\n", false, []int{400}},
	} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		check(t, err)
		defer conn.Close()
		_, err = conn.Write([]byte(c.sent))
		check(t, err)
		if c.hangUp {
			check(t, conn.(*net.TCPConn).CloseWrite())
		}
		responses := bufio.NewReader(conn)
		for _, want := range c.want {
			equal(t, c.name, s.read(http.ReadResponse(responses, nil)).status, want)
		}
	}
}
