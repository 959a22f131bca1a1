package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"treepo/engine"
	"treepo/internal/device"
	"treepo/tree"
)

// A fake is a server whose trees have its number as their index.
type fake struct {
	version, trees, checks, running, mostRunning atomic.Int64
	hangs                                        atomic.Bool
	before                                       func(http.ResponseWriter) (answered bool) // of a tree
}

func (f *fake) serve(t *testing.T, number int) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/health" {
			f.checks.Add(1)
		}
		if f.hangs.Load() {
			<-r.Context().Done()
		}
		if version, err := strconv.ParseInt(r.URL.Query().Get("weight_version"), 10, 64); err == nil {
			f.version.Store(version)
		}
		if r.URL.Path == "/v1/tree_rollout" {
			f.trees.Add(1)
			for n := f.running.Add(1); n > f.mostRunning.Load(); {
				f.mostRunning.Store(n)
			}
			defer f.running.Add(-1)
			if f.before != nil && f.before(w) {
				return
			}
		}
		fmt.Fprintf(w, `{"weight_version": %d, "trees": [{"index": %d}]}`, f.version.Load(), number)
	}))
	t.Cleanup(s.Close)
	return s.URL
}

// A fixture is a pool of two fakes, which have the weights of version 1.
type fixture struct {
	*Pool
	fakes [2]fake
	notes chan string
}

func start(t *testing.T, every, wait time.Duration) *fixture {
	f := &fixture{notes: make(chan string, 100)}
	var err error
	f.Pool, err = New([]string{f.fakes[0].serve(t, 0), f.fakes[1].serve(t, 1)}, func(format string, args ...any) {
		f.notes <- fmt.Sprintf(format, args...)
	})
	if err != nil {
		t.Fatal(err)
	}
	f.healthEvery, f.healthWait = every, wait
	t.Cleanup(f.Close)
	f.push(t, 1)
	return f
}

func (f *fixture) push(t *testing.T, version int64) {
	t.Helper()
	weights := Weights{Version: version, Model: func() ([]byte, error) { return nil, nil }}
	if err := f.Push(t.Context(), weights); err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) sample(ctx context.Context, seed int64) (server int, err error) {
	r, err := f.Sample(ctx, engine.RolloutRequest{
		Prompts: [][]int32{{1}}, Tree: tree.Options{MaxWidth: answersEach / 8}, Resume: []tree.Partial{{Seed: seed}},
	})
	return r.Index, err
}

func (f *fixture) sampleMany(t *testing.T, calls int64) {
	var all sync.WaitGroup
	for seed := range calls {
		all.Go(func() {
			if _, err := f.sample(t.Context(), seed); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func (f *fixture) wantNote(t *testing.T, want string) {
	t.Helper()
	if len(f.notes) != 1 {
		t.Fatalf("%d notes, want one with %q", len(f.notes), want)
	}
	if note := <-f.notes; !strings.Contains(note, want) {
		t.Fatalf("%q lacks %q", note, want)
	}
}

func TestTheLoadIsBoundedAndShared(t *testing.T) {
	f := start(t, time.Hour, time.Hour)
	for i := range f.fakes {
		f.fakes[i].before = func(http.ResponseWriter) bool { time.Sleep(time.Millisecond); return false }
	}
	f.sampleMany(t, 2000)
	for i := range f.fakes {
		if trees, most := f.fakes[i].trees.Load(), f.fakes[i].mostRunning.Load(); trees < 500 || most > 8 {
			t.Errorf("server %d grew %d trees, up to %d at once", i, trees, most)
		}
	}
}

func TestAGroupStaysOnItsServer(t *testing.T) {
	f := start(t, time.Hour, time.Hour)
	for turn := range int64(4) {
		for group := range int64(3) {
			named, err1 := f.sample(WithGroup(t.Context(), group), 100+10*turn+group)
			resumed, err2 := f.sample(t.Context(), group)
			if err := errors.Join(err1, err2); err != nil || named != int(group%2) || resumed != named {
				t.Fatalf("turn %d of group %d went to %d and %d: %v", turn, group, named, resumed, err)
			}
		}
	}
}

func TestAMistakeLeavesTheServerIn(t *testing.T) {
	f := start(t, time.Hour, time.Hour)
	f.fakes[0].before = func(w http.ResponseWriter) bool {
		http.Error(w, `{"error": {"message": "too long"}}`, http.StatusBadRequest)
		return true
	}
	if _, err := f.sample(t.Context(), 0); err == nil || err.Error() != "too long" {
		t.Fatal(err)
	}
	f.fakes[0].before = nil
	if server, err := f.sample(t.Context(), 0); err != nil || server != 0 || len(f.notes) > 0 {
		t.Fatalf("server %d, %d notes: %v", server, len(f.notes), err)
	}
}

func TestAServerWithOtherWeightsIsOut(t *testing.T) {
	f := start(t, time.Hour, time.Hour)
	f.fakes[0].version.Store(7)
	if server, err := f.sample(t.Context(), 0); err != nil || server != 1 {
		t.Fatalf("server %d: %v", server, err)
	}
	f.wantNote(t, "weight version 7")
	f.fakes[1].version.Store(7)
	if _, err := f.sample(t.Context(), 0); err == nil || !strings.Contains(err.Error(), "no replica is left") {
		t.Fatal(err)
	}
}

func TestASilentServerCostsOneWaitAndComesBack(t *testing.T) {
	f := start(t, 10*time.Millisecond, time.Second)
	silent := &f.fakes[0]
	silent.checks.Store(0)
	silent.hangs.Store(true)
	f.sampleMany(t, 50)
	f.wantNote(t, "stopped answering")
	if checks := silent.checks.Load(); checks >= 8 {
		t.Errorf("%d health checks for 8 calls in flight", checks)
	}
	f.push(t, 2)
	if f.servers[0].Version != 1 || f.fakes[1].version.Load() != 2 {
		t.Fatal("the push did not go to the sound server alone")
	}
	silent.hangs.Store(false)
	for f.servers[0].silent.Load() {
		time.Sleep(time.Millisecond)
	}
	f.push(t, 3)
	f.wantNote(t, "is back")
	if server, err := f.sample(t.Context(), 0); err != nil || server != 0 {
		t.Fatalf("server %d: %v", server, err)
	}
}

func TestSameBitsComparesWhatEachServerReports(t *testing.T) {
	cpu := device.ID{Kind: "cpu", Kernels: "avx2"}
	gpu := device.ID{Kind: "cuda", Ordinal: 1, Model: "NVIDIA H200", Kernels: "sm90"}
	for theirs, sameAs := range map[device.ID]device.ID{
		{Kind: "cpu", Kernels: "avx512"}:                      cpu,
		{Kind: "cuda", Model: "NVIDIA H200", Kernels: "sm90"}: gpu,
		{Kind: "cuda", Model: "NVIDIA H200", Kernels: "sm80"}: {},
		{Kind: "cuda", Model: "NVIDIA H100", Kernels: "sm90"}: {},
		{}: {}, // a server that does not say
	} {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if theirs.Kind == "" {
				fmt.Fprint(w, "{}")
			} else {
				fmt.Fprintf(w, `{"numerics": %q}`, theirs.Numerics(device.BF16))
			}
		}))
		defer s.Close()
		p, err := New([]string{s.URL}, t.Logf)
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		weights := Weights{Version: 1, Model: func() ([]byte, error) { return nil, nil }}
		if err := p.Push(t.Context(), weights); err != nil {
			t.Fatal(err)
		}
		for _, ours := range []device.ID{cpu, gpu} {
			if got := p.SameBits(ours.Numerics(device.BF16)); got != (ours == sameAs) {
				t.Errorf("%v and %v give %v", theirs, ours, got)
			}
			if p.SameBits(ours.Numerics(device.Int8)) {
				t.Errorf("%v in bf16 passes for %v in int8", theirs, ours)
			}
		}
	}
}
