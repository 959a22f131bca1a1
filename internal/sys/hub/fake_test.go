package hub

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const model = "acme/tiny"

var weights = strings.Repeat("0123456789", 1000)

// A fakeHub serves one repo, and redirects its weights to a second server, as the hub does.
type fakeHub struct {
	t            *testing.T
	hub, storage *httptest.Server
	home         string // HF_HOME

	mu     sync.Mutex
	commit string
	files  map[string]string
	// fault sees each request first, and reports whether it has answered.
	fault func(w http.ResponseWriter, r *http.Request) bool
	log   []request
}

type request struct{ method, path, ranges, token string }

// newFakeHub also points the environment at the new hub and at an empty cache.
func newFakeHub(t *testing.T) *fakeHub {
	h := &fakeHub{t: t, commit: strings.Repeat("a", 40), files: map[string]string{
		"config.json": `{"a": 1}`, "tokenizer.json": `{"b": 2}`, "generation_config.json": `{"c": 3}`,
		singleWeights: weights, "README.md": "not needed", "pytorch_model.bin": "not needed",
	}}
	h.hub, h.storage = h.start(h.serveHub), h.start(h.serveStorage)
	h.home = clearEnvironment(t)
	t.Setenv("HF_HOME", h.home)
	t.Setenv("HF_ENDPOINT", h.hub.URL)
	return h
}

// clearEnvironment returns a new home folder.
func clearEnvironment(t *testing.T) string {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" ||
			name == "XDG_CACHE_HOME" {
			t.Setenv(name, "") // restores it after the test
			must(t, os.Unsetenv(name))
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func (h *fakeHub) start(serve http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.log = append(h.log, request{r.Method, r.URL.Path, r.Header.Get("Range"), r.Header.Get("Authorization")})
		if h.fault == nil || !h.fault(w, r) {
			serve(w, r)
		}
	}))
	h.t.Cleanup(server.Close)
	return server
}

func (h *fakeHub) change(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *fakeHub) failWith(fault func(http.ResponseWriter, *http.Request) bool) {
	h.change(func() { h.fault = fault })
}

func etagOf(name, content string) string {
	if strings.HasSuffix(name, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func (h *fakeHub) serveHub(w http.ResponseWriter, r *http.Request) {
	revision, isListing := strings.CutPrefix(r.URL.Path, "/api/models/"+model+"/revision/")
	name, isFile := strings.CutPrefix(r.URL.Path, "/"+model+"/resolve/"+h.commit+"/")
	content, exists := h.files[name]
	switch {
	case isListing && !slices.Contains([]string{"main", "refs/pr/1", h.commit}, revision):
		refuse(w, http.StatusNotFound, "RevisionNotFound")
	case isListing:
		var siblings []map[string]string
		for name := range maps.Keys(h.files) {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": h.commit, "siblings": siblings})
	case !isFile:
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
	case !exists:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case strings.HasSuffix(name, ".safetensors"):
		w.Header().Set("X-Linked-Etag", strconv.Quote(etagOf(name, content)))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, h.storage.URL+"/storage/"+name, http.StatusFound)
	default:
		w.Header().Set("ETag", "W/"+strconv.Quote(etagOf(name, content)))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

func (h *fakeHub) serveStorage(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"the-storage-has-its-own"`)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(h.files[path.Base(r.URL.Path)]))
}

func atStorage(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/storage/") }

// requests returns the requests since the last call.
func (h *fakeHub) requests() (log []request) {
	h.change(func() { log, h.log = h.log, nil })
	return log
}

// wantRanges checks what the storage has been asked for since the last look.
func (h *fakeHub) wantRanges(want ...string) {
	h.t.Helper()
	var got []string
	for _, r := range h.requests() {
		if strings.HasPrefix(r.path, "/storage/") {
			got = append(got, cmp.Or(r.ranges, "all"))
		}
	}
	if !slices.Equal(got, want) {
		h.t.Errorf("the storage was asked for %q, want %q", got, want)
	}
}

// fetcher returns what Resolve would use, but with no pause between retries.
func (h *fakeHub) fetcher(name string, progress *strings.Builder) *fetcher {
	h.t.Helper()
	r, err := parseRepo(name)
	must(h.t, err)
	s, err := readSettings()
	must(h.t, err)
	s.firstPause = 0
	return newFetcher(r, s, progress)
}

func (h *fakeHub) try(name string) (dir string, err error) {
	return h.fetcher(name, new(strings.Builder)).resolve(h.t.Context())
}

// get resolves a model, checks its weights, and returns its folder and what was printed.
func (h *fakeHub) get(name string) (dir, progress string) {
	h.t.Helper()
	var out strings.Builder
	dir, err := h.fetcher(name, &out).resolve(h.t.Context())
	must(h.t, err)
	if got := read(h.t, filepath.Join(dir, singleWeights)); got != weights {
		h.t.Errorf("the weights are wrong: %d bytes, from %.20q", len(got), got)
	}
	return dir, out.String()
}

// path names a file in the repo's part of the cache.
func (h *fakeHub) path(parts ...string) string {
	return filepath.Join(h.home, "hub", "models--acme--tiny", filepath.Join(parts...))
}

func (h *fakeHub) partial() string {
	return h.path("blobs", etagOf(singleWeights, weights)+".incomplete")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func namesIn(dir string) string {
	var names []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}
