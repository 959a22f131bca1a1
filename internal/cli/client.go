package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/valyala/fasthttp/fasthttputil"

	"treepo/engine"
	"treepo/server"
)

// A client calls a treepo server.
type client struct {
	base, key string
	http      *http.Client
	close     func()
}

// dialURL returns a client for the server at address, which may end in /v1 as OpenAI's clients want it.
func dialURL(address, key string, connections int) (*client, error) {
	base := address
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	if u, err := url.Parse(base); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, mistakef("url is %q; use one such as http://127.0.0.1:8000", address)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: connections}
	base = strings.TrimSuffix(strings.TrimRight(base, "/"), "/v1")
	return &client{base, key, &http.Client{Transport: transport}, transport.CloseIdleConnections}, nil
}

// dialModel opens a model and serves it over a pipe in memory. So --model and
// --url share all of their code, and cannot differ in their output.
func dialModel(ctx context.Context, o engine.Options, connections int) (*client, error) {
	e, err := openEngine(ctx, o)
	if err != nil {
		return nil, err
	}
	options := server.DefaultOptions()
	options.MaxRequestSize, options.Log = math.MaxInt32, os.Stderr
	s, err := server.New(e, options)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	pipe := fasthttputil.NewInmemoryListener()
	go s.Serve(pipe) //nolint:errcheck // it returns only when the pipe is closed, below
	transport := &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return pipe.Dial() },
		MaxIdleConnsPerHost: connections,
	}
	return &client{base: "http://model", http: &http.Client{Transport: transport}, close: func() {
		transport.CloseIdleConnections()
		now, cancel := context.WithCancel(ctx)
		cancel()
		_ = s.Shutdown(now) // nobody waits for what still runs
		e.Close()
	}}, nil
}

// A refusal is a server's error object.
type refusal struct {
	Message string `json:"message"`
	Param   string `json:"param"`
}

func (r *refusal) Error() string { return r.Message }

func (c *client) post(ctx context.Context, path string, request, response any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		r.Header.Set("Authorization", "Bearer "+c.key)
	}
	answer, err := c.http.Do(r)
	if err == nil {
		defer answer.Body.Close()
		body, err = io.ReadAll(answer.Body)
	}
	if err != nil {
		return fmt.Errorf("%w; check that \"treepo serve\" is running at --url", err)
	}
	var failed struct {
		Error *refusal `json:"error"`
	}
	switch status := answer.StatusCode; {
	case status == http.StatusOK && json.Unmarshal(body, response) == nil:
		return nil
	case status == http.StatusUnauthorized:
		return mistakef("the server's API key is missing or wrong; give it as --api-key or %s", keyVariable)
	case json.Unmarshal(body, &failed) != nil || failed.Error == nil:
		return fmt.Errorf("%s answered %s with %.80q; check that --url is a treepo server", r.URL.Redacted(), answer.Status, body)
	case status < http.StatusInternalServerError:
		return mistake{failed.Error}
	}
	return failed.Error
}
