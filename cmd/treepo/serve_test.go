package main

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"treepo/internal/testing/testmodel"
)

func post(t *testing.T, url, body string) *http.Response {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response
}

func read(t *testing.T, response *http.Response) string {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return string(body)
}

func TestServeTakesAConfigAndFlags(t *testing.T) {
	config := file(t, "serve.yaml", "served_model_name: tiny\nmax_width: 5\nmax-token-per-step: 2\nmax_depth: 1\n")
	p, url := serve(t, testmodel.Write(t, testmodel.Spec{}), "--config", config, "--max-width", "3")
	contains(t, url, "http://127.0.0.1:")
	contains(t, read(t, post(t, url+"/v1/tree_rollout", `{"prompt": "hi", "ignore_eos": true}`)), `"model":"tiny"`,
		`"trajectory_tokens":6,`)
	check(t, p.Process.Signal(syscall.SIGTERM))
	status, _ := p.wait()
	same(t, "the status", status, 0)
}

func TestServeEndsWhatOutlastsTheDrain(t *testing.T) {
	p, url := serve(t, testmodel.Write(t, testmodel.Spec{}), "--drain-seconds", "0")
	stream := post(t, url+"/v1/tree_rollout",
		`{"prompt": "hi", "n": 1000, "max_token_per_step": 1000, "ignore_eos": true, "stream": true}`)
	check(t, p.Process.Signal(syscall.SIGINT))
	contains(t, read(t, stream), `"the server is shutting down`)
	status, log := p.wait()
	same(t, "the status", status, 0)
	contains(t, log, "the time is up")
}

func TestTheKeyComesFromAFlagOrTheEnvironment(t *testing.T) {
	t.Setenv("TREEPO_API_KEY", "secret")
	_, url := serve(t, testmodel.Write(t, testmodel.Spec{}))
	args := []string{"rollout", "--url", url, "--max-tokens", "2", "hi"}
	run(t, 0, args...)
	t.Setenv("TREEPO_API_KEY", "")
	_, stderr := run(t, 2, args...)
	contains(t, stderr, "--api-key")
	run(t, 0, append(args, "--api-key", "secret")...)
}
