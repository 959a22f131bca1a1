package hub

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

func TestADatasetIsDownloadedAndFoundAgainOffline(t *testing.T) {
	h := newFakeHub(t)
	h.files = map[string]string{
		"main/train-00001-of-00002.parquet": "b", "main/train-00000-of-00002.parquet": "a",
		"main/test-00000-of-00001.parquet": "c",
		"other/train.jsonl":                "d", "main/training_notes.parquet": "e", "README.md": "f",
	}
	// The hub has a data set under these addresses alone.
	h.failWith(func(w http.ResponseWriter, r *http.Request) bool {
		asModel := strings.NewReplacer("/api/datasets/", "/api/models/", "/datasets/", "/").Replace(r.URL.Path)
		if asModel == r.URL.Path {
			refuse(w, http.StatusUnauthorized, "RepoNotFound")
			return true
		}
		r.URL.Path = asModel
		return false
	})
	contents := func(subset string) (text string) {
		s, err := ResolveDataset(t.Context(), model, subset, io.Discard)
		must(t, err)
		for _, side := range [][]string{s.Train, s.Test} {
			for _, path := range side {
				text += read(t, path)
			}
			text += ";"
		}
		return text
	}
	got := contents("") + contents("other")
	if got != "ab;c;d;;" || !strings.Contains(namesIn(filepath.Join(h.home, "hub")), "datasets--acme--tiny") {
		t.Errorf("got %s", got)
	}
	_, err := ResolveDataset(t.Context(), "acme/other", "", io.Discard)
	wantError(t, err, "nor a dataset")

	t.Setenv("HF_HUB_OFFLINE", "1")
	h.requests()
	if contents("") != "ab;c;" || len(h.requests()) > 0 {
		t.Error("the cached copy is not used")
	}
	_, err = ResolveDataset(t.Context(), model, "missing", io.Discard)
	wantError(t, err, "name another subset")
}
