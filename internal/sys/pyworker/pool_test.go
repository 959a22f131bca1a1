package pyworker

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Importing PyTorch walks the stack in this way.
func TestASourceCanInspectTheStack(t *testing.T) {
	pool, err := Open(t.Context(), Options{
		Python: "python3", Name: "depth", Workers: 1, Limit: time.Minute,
		Source: "import inspect\ndef depth():\n    return len(inspect.stack()) > 0\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	if got, err := pool.Call(t.Context(), map[string]any{}); err != nil || string(got) != "1.0" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAnEditThatKeepsAFilesSizeAndTimeIsSeen(t *testing.T) {
	t.Setenv("PYTHONDONTWRITEBYTECODE", "")
	path := filepath.Join(t.TempDir(), "f.py")
	for _, want := range []string{"1.0", "2.0"} {
		err := os.WriteFile(path, []byte("def f():\n    return "+want), 0o666)
		if err := errors.Join(err, os.Chtimes(path, time.Time{}, time.Unix(1e9, 0))); err != nil {
			t.Fatal(err)
		}
		o := Options{Python: "python3", Path: path, Name: "f", Workers: 1, Limit: time.Minute}
		pool, err := Open(t.Context(), o)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := pool.Call(t.Context(), map[string]any{}); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
		pool.Close()
	}
}
