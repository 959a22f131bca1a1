package reward

import (
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func newScorer(t *testing.T, changes ...func(*Options)) *Scorer {
	t.Helper()
	o := DefaultOptions()
	o.RetryDelay, o.Workers = 0, 2
	o.Timeout, o.Code.Timeout = 600, 300 // only a test that wants a timeout gets one
	for _, change := range changes {
		change(&o)
	}
	s, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func scoreOne(t *testing.T, task Task, response string) (Result, error) {
	results, err := newScorer(t).Score(t.Context(), task, response)
	if err != nil {
		return Result{}, err
	}
	return results[0], nil
}

// taskOf takes a truth as Go would write it.
func taskOf(source string, truth any) Task {
	data, _ := json.Marshal(truth)
	return Task{DataSource: source, GroundTruth: data}
}

func verdict(t *testing.T, s *Scorer, task Task, response string) Result {
	t.Helper()
	results, err := s.Score(t.Context(), task, response)
	if err != nil {
		t.Fatal(err)
	}
	return results[0]
}

// expect checks the score of each response.
func expect(t *testing.T, s *Scorer, task Task, want map[string]float64) {
	t.Helper()
	for response, score := range want {
		if got := verdict(t, s, task, response); math.Abs(got.Score-score) > 1e-12 {
			t.Errorf("against %.60s, %q gets %+v; want %v", task.GroundTruth, response, got, score)
		}
	}
}

func mentions(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v; want one with %q", err, part)
		}
	}
}

func file(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// service answers a path with what reply returns, as JSON; for nil, with a 503.
func service(t *testing.T, path string, reply func(*http.Request) any) string {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		if value := reply(r); value == nil || json.NewEncoder(w).Encode(value) != nil {
			http.Error(w, "down", http.StatusServiceUnavailable)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func body(r *http.Request) gjson.Result {
	data, _ := io.ReadAll(r.Body)
	return gjson.ParseBytes(data)
}
