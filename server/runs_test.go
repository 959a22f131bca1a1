package server

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
)

func TestLinkedRunsAreShownButNoLinkLeadsOutOfARun(t *testing.T) {
	top, linked, private := t.TempDir(), t.TempDir(), t.TempDir()
	for _, dir := range []string{filepath.Join(top, "a", "b"), linked, private} {
		check(t, os.MkdirAll(dir, 0o777))
		check(t, os.WriteFile(filepath.Join(dir, "metrics.jsonl"),
			[]byte("{\"step\":1,\"x\":null}\n{\"step\":2,\"x\":3}\n{\"step\":3,"), 0o666))
	}
	check(t, os.WriteFile(filepath.Join(private, "secret.yaml"), []byte("key: hunter2"), 0o666))
	check(t, os.Symlink(linked, filepath.Join(top, "link")))
	check(t, os.Symlink(top, filepath.Join(top, "a", "loop")))
	check(t, os.Symlink(filepath.Join(private, "secret.yaml"), filepath.Join(linked, "config.yaml")))
	s := start(t, setup{options: func(o *Options) { o.RunsDir = top }})
	equal(t, "the runs", parse[struct{ Runs []string }](t, s.get("/v1/runs")).Runs, []string{"a/b", "link"})
	for _, run := range []string{"a/b", "link"} {
		equal(t, "the rows", s.get("/v1/runs/metrics?after=1&run="+run).body,
			`{"rows":[{"step":2,"x":3}],"tree_steps":[]}`+"\n")
	}
	refused(t, s.get("/v1/runs/config?run=link"), http.StatusNotFound)
	beside := "../" + filepath.Base(private)
	for _, run := range []string{private, beside, "link/" + beside, "a", ""} {
		refused(t, s.get("/v1/runs/metrics?run="+run), http.StatusNotFound)
	}
}
