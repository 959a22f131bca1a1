package hub

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"treepo/internal/sys/badinput"
)

func TestCacheLayout(t *testing.T) {
	h := newFakeHub(t)
	dir, err := Resolve(t.Context(), model, nil)
	must(t, err)
	if dir != h.path("snapshots", h.commit) || read(t, h.path("refs", "main")) != h.commit {
		t.Errorf("the model is in %s, and main is %q", dir, read(t, h.path("refs", "main")))
	}
	if got := namesIn(dir); got != "config.json generation_config.json model.safetensors tokenizer.json" {
		t.Errorf("the snapshot holds %s", got)
	}
	for name := range strings.FieldsSeq(namesIn(dir)) {
		etag := etagOf(name, h.files[name])
		target, err := os.Readlink(filepath.Join(dir, name))
		if err != nil || target != "../../blobs/"+etag || read(t, h.path("blobs", etag)) != h.files[name] {
			t.Errorf("%s links to %q (%v)", name, target, err)
		}
		_, err = os.Stat(filepath.Join(h.home, "hub", ".locks", "models--acme--tiny", etag+".lock"))
		must(t, err)
	}
}

func TestWhatIsCachedIsNotFetched(t *testing.T) {
	h := newFakeHub(t)
	first, _ := h.get(model)
	h.requests()
	if _, progress := h.get(model); len(h.requests()) != 1 || progress != "" {
		t.Errorf("a second run did more than look up the revision, and printed %q", progress)
	}

	h.change(func() { h.commit, h.files["config.json"] = strings.Repeat("b", 40), "new" })
	second, _ := h.get(model)
	h.wantRanges()
	if read(t, first+"/config.json") != `{"a": 1}` || read(t, second+"/config.json") != "new" ||
		read(t, h.path("refs", "main")) != h.commit {
		t.Error("the new commit did not get a snapshot of its own, and the ref")
	}

	must(t, os.Remove(h.path("blobs", etagOf(singleWeights, weights))))
	h.get(model)
	h.wantRanges("all")
}

func TestRevisions(t *testing.T) {
	h := newFakeHub(t)
	revisions := []string{"refs/pr/1", h.commit}
	for _, revision := range revisions {
		h.get(model + "@" + revision)
	}
	if namesIn(h.path("refs")) != "refs" || read(t, h.path("refs", "refs/pr/1")) != h.commit {
		t.Errorf("the refs are %s", namesIn(h.path("refs")))
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	for _, revision := range revisions {
		h.get(model + "@" + revision)
	}
}

func shard(h *fakeHub, second string) {
	h.change(func() {
		delete(h.files, singleWeights)
		h.files["one.safetensors"] = "1"
		h.files["two.safetensors"] = "2"
		h.files["consolidated.safetensors"] = "12"
		h.files[shardIndex] = fmt.Sprintf(`{"weight_map": {"a": "one.safetensors", "b": "one.safetensors", "c": %q}}`,
			second)
	})
}

func TestShards(t *testing.T) {
	h := newFakeHub(t)
	shard(h, "two.safetensors")
	dir, err := h.try(model)
	must(t, err)
	h.wantRanges("all", "all")
	if read(t, dir+"/one.safetensors")+read(t, dir+"/two.safetensors") != "12" {
		t.Error("the shards are wrong")
	}
	must(t, os.Remove(dir+"/two.safetensors"))
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err = h.try(model)
	wantError(t, err, "nor complete in the cache")
}

func TestOffline(t *testing.T) {
	for _, variable := range []string{"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"} {
		h := newFakeHub(t)
		t.Setenv(variable, "true")
		_, err := h.try(model)
		wantError(t, err, variable+" forbids a download")

		// As huggingface_hub leaves it where there are no links.
		write(t, h.path("refs", "main"), h.commit)
		for name, content := range h.files {
			write(t, h.path("snapshots", h.commit, name), content)
		}
		h.get(model)
		if got := h.requests(); len(got) > 0 {
			t.Errorf("%s did not stop %v", variable, got)
		}
	}
}

func TestTheCacheServesWhenTheHubDoesNot(t *testing.T) {
	h := newFakeHub(t)
	h.get(model)
	h.requests()
	h.failWith(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	if _, progress := h.get(model); !strings.HasPrefix(progress, "Using the cached copy") || len(h.requests()) != 1 {
		t.Errorf("want one try and a notice, got %q", progress)
	}
}

func TestAFailedUpdateKeepsTheOldCommit(t *testing.T) {
	h := newFakeHub(t)
	old, _ := h.get(model)
	h.change(func() { h.commit, h.files[singleWeights] = strings.Repeat("b", 40), "new" })
	h.failWith(func(w http.ResponseWriter, r *http.Request) bool {
		if atStorage(r) {
			w.WriteHeader(http.StatusBadGateway)
		}
		return atStorage(r)
	})
	_, err := h.try(model)
	wantError(t, err, "model.safetensors: the hub answered 502")
	t.Setenv("HF_HUB_OFFLINE", "1")
	if dir, _ := h.get(model); dir != old {
		t.Errorf("got %s, want %s", dir, old)
	}
}

func TestFoldersAndBadNames(t *testing.T) {
	h := newFakeHub(t)
	t.Chdir(h.home)
	write(t, model+"/config.json", "{}")
	if dir, err := Resolve(t.Context(), model, nil); dir != model || err != nil {
		t.Errorf("a folder gave %q, %v", dir, err)
	}
	for name, want := range map[string]string{
		"": "no model is given", model + "/config.json": "is a file", h.hub.URL + "/" + model: "is a URL",
		"tiny": "no folder tiny", "./a/b": "no folder", "a/b/c": "no folder", "a--b/c": "no folder",
		"a/..": "no folder",
		"a/b@": "no valid revision", "a/b@../c": "no valid revision",
	} {
		_, err := Resolve(t.Context(), name, nil)
		wantError(t, err, want)
		if !errors.Is(err, badinput.Err) {
			t.Errorf("%q: %v is not badinput.Err", name, err)
		}
	}
	if got := h.requests(); len(got) > 0 {
		t.Errorf("the hub was asked: %v", got)
	}
}

func TestErrorsNameTheCure(t *testing.T) {
	without := func(name string) func(*fakeHub) {
		return func(h *fakeHub) { h.change(func() { delete(h.files, name) }) }
	}
	answering := func(method string, answer func(http.ResponseWriter)) func(*fakeHub) {
		return func(h *fakeHub) {
			h.failWith(func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method == method {
					answer(w)
				}
				return r.Method == method
			})
		}
	}
	for _, c := range []struct {
		want, name string
		prepare    func(*fakeHub)
		notFound   bool
	}{
		{"check the spelling", "acme/tinny", func(*fakeHub) {}, true},
		{"has no revision v2", model + "@v2", func(*fakeHub) {}, true},
		{"is gated", model, answering("HEAD", func(w http.ResponseWriter) { refuse(w, 403, "GatedRepo") }), true},
		{"has no safetensors", model, without(singleWeights), true},
		{"has no tokenizer.json", model, without("tokenizer.json"), true},
		{"lacks a file", model, func(h *fakeHub) { shard(h, "three.safetensors") }, true},
		{"not a safetensors file inside", model, func(h *fakeHub) { shard(h, "../two.safetensors") }, true},
		{"run again", model, answering("GET", func(w http.ResponseWriter) { refuse(w, 429, "") }), false},
		{"hub's API", model, answering("GET", func(w http.ResponseWriter) { fmt.Fprint(w, "<html>Sign in") }),
			false},
		{"hub's API", model,
			answering("GET", func(w http.ResponseWriter) { fmt.Fprint(w, `{"sha": "../x"}`) }), false},
		{"no usable ETag", model, answering("HEAD", func(w http.ResponseWriter) { w.Header().Set("ETag", `"../x"`) }),
			false},
		{"set HF_HOME", model, func(h *fakeHub) { write(h.t, h.home+"/hub", "a file") }, false},
	} {
		t.Run(c.want, func(t *testing.T) {
			h := newFakeHub(t)
			c.prepare(h)
			_, err := h.try(c.name)
			wantError(t, err, c.want)
			if errors.Is(err, badinput.Err) != c.notFound {
				t.Errorf("badinput.Err in %v: want %v", err, c.notFound)
			}
		})
	}
}
