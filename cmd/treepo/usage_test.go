package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"treepo/internal/testing/testmodel"
)

func TestHelpGoesToStdout(t *testing.T) {
	for args, want := range map[string]string{
		"--help": "rollout", "serve --help": "--kv-cache-memory", "rollout --help": "--fallback-policy",
		"version": "treepo ",
	} {
		stdout, stderr := run(t, 0, strings.Fields(args)...)
		contains(t, stdout, want)
		same(t, "stderr", stderr, "")
	}
}

func TestMistakesExitWith2(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	data := file(t, "p.jsonl", `{"prompt": "a"}`+"\n"+`{"prompt": [1, 299]}`)
	rollout := func(flags ...string) []string { return on(model, "rollout", flags...) }
	serve := func(flags ...string) []string {
		return on(model, "serve", append([]string{"--port", "0"}, flags...)...)
	}
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"serv"}, "serve"},
		{[]string{"serve", "some/model"}, "--model some/model"},
		{on(model, "serve", "--port", "70000"), "port is 70000"},
		{serve("--host", ""), "host is empty"},
		{serve("--kv-cache-memory", "lots"), "not a size"},
		{serve("--logprobs-mode", "logits"), "logprobs_mode"},
		{serve("--max-model-len", "2000"), "max_model_len"},
		{serve("--max-tokens", "2000"), "max_tokens"},
		{serve("--model", t.TempDir()), "config.json"},
		{serve("--model", filepath.Join(model, "absent")), "absent"},
		{rollout(), "there is no prompt"},
		{rollout("two", "words"), "in quotes"},
		{rollout("caf\xe9"), "UTF-8"},
		{rollout("--max-widht", "2", "hi"), "did you mean --max-width?"},
		{rollout("--n", "2", "hi"), "did you mean --max-width?"},
		{rollout("--max-width", "two", "hi"), "whole number"},
		{rollout("--top-p", "3", "hi"), "top_p is 3"},
		{rollout("--stop-token-ids", "299", "hi"), "stop_token_ids"},
		{rollout("--url", "127.0.0.1:0", "hi"), "keep one"},
		{[]string{"rollout", "--url", "ftp://", "hi"}, "url is"},
		{rollout(strings.Repeat("a", 1024)), "no room"},
		{rollout("--data", data, "hi"), "keep one"},
		{rollout("--data", data+".txt"), "p.jsonl.txt"},
		{rollout("--data", data), "p.jsonl line 2"},
		{rollout("--data", data, "--out", data), "out is the file of prompts"},
		{rollout("--out", filepath.Join(t.TempDir(), "out.csv"), "hi"), ".parquet"},
		{rollout("--config", filepath.Join(model, "absent.yaml"), "hi"), "absent.yaml"},
		{rollout("--config", file(t, "c.yaml", "seed: 1\nmax_widht: 2"), "hi"),
			"line 2: max_widht is not a known key; did you mean max_width?"},
	} {
		stdout, stderr := run(t, 2, c.args...)
		contains(t, stderr, "treepo: ", c.want)
		same(t, "stdout", stdout, "")
	}
}

func TestFailuresExitWith1(t *testing.T) {
	rude := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		panic(http.ErrAbortHandler)
	}))
	defer rude.Close()
	stranger := httptest.NewServer(http.NotFoundHandler())
	defer stranger.Close()
	busy := fmt.Sprint(stranger.Listener.Addr().(*net.TCPAddr).Port)
	for want, args := range map[string][]string{
		"choose another --host or --port": on(testmodel.Write(t, testmodel.Spec{}), "serve", "--port", busy),
		`"treepo serve" is running`:       {"rollout", "--url", rude.URL, "hi"},
		"it is a treepo server":           {"rollout", "--url", stranger.URL, "hi"},
	} {
		stdout, stderr := run(t, 1, args...)
		contains(t, stderr, want)
		same(t, "stdout", stdout, "")
	}
}
