package engine

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"treepo/internal/device"
	"treepo/internal/device/backend"
	"treepo/internal/device/cpu"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/internal/sys/ram"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// A setup is everything about an engine that must change no result.
type setup struct {
	Options
	pages    int // 0 is plenty
	kernels  string
	deferred bool
	loaded   func(*device.Batch)               // sees each step's batch
	fault    func([]device.SampleResult) error // is called at the end of each step
}

func (s setup) open(t *testing.T, dir string) *Engine {
	t.Helper()
	t.Setenv(cpu.KernelsVariable, s.kernels)
	d, _, err := must(backend.Parse(testmodel.Device()))(t).Open(max(s.Threads, 1))
	must(d, err)(t)
	s.Model, s.KVCacheMemory = dir, 16<<20
	if s.pages > 0 {
		c := must(model.ReadConfig(dir, model.Overrides{}))(t)
		s.KVCacheMemory = ram.Bytes(int64(s.pages)*d.Sizes().PageBytes(c.CacheShape) + c.Recurrent.Bytes())
	}
	if s.deferred {
		d = &deferredDevice{Device: d}
	}
	if s.loaded != nil {
		d = watchedDevice{d, s.loaded}
	}
	if s.fault != nil {
		d = faultyDevice{d, s.fault}
	}
	e := must(open(t.Context(), s.Options, d))(t)
	t.Cleanup(func() { e.Close() })
	return e
}

type watchedDevice struct {
	device.Device
	loaded func(*device.Batch)
}

func (d watchedDevice) Load(b *device.Batch) {
	d.loaded(b)
	d.Device.Load(b)
}

func seeded(seed int64) sampling.Params {
	p := sampling.DefaultParams()
	p.Seed = &seed
	return p
}

func randomIDs(random *rand.Rand, n int) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = random.Int32N(testmodel.EndOfText)
	}
	return ids
}

// randomRollout returns a request whose forks fall anywhere in a page, and whose paths end at any time.
func randomRollout(random *rand.Rand, promptTokens int) RolloutRequest {
	r := RolloutRequest{
		Prompts: [][]int32{randomIDs(random, promptTokens)}, Tree: tree.DefaultOptions(),
		Sampling: seeded(random.Int64()),
	}
	r.Tree.MaxWidth = 4 + random.IntN(5)
	r.Tree.MaxDepth = 3 + random.IntN(2)
	r.Tree.MaxTokenPerStep = 7 + random.IntN(14)
	r.Tree.AnswerStartTag, r.Tree.ForceAnswerRemainingToken = "=>", 5*random.IntN(2)
	r.Sampling.Temperature, r.Sampling.StopTokenIDs = 0.7+random.Float64()/2, randomIDs(random, 3)
	if random.IntN(2) == 0 {
		r.Sampling.TopP, r.Sampling.FrequencyPenalty = 0.9, 0.5
	}
	return r
}

// anyGrowth gives some requests another rule than TreePO's.
func anyGrowth(random *rand.Rand, r RolloutRequest) RolloutRequest {
	r.Tree.Growth = []string{tree.TreePO, tree.TreePO, tree.Split, tree.Entropy}[random.IntN(4)]
	if r.Tree.Growth != tree.TreePO {
		r.Tree.ForceAnswerRemainingToken = 0
	}
	return r
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s differs:\n got %.600v\nwant %.600v", what, got, want)
	}
}

func refusedField(t *testing.T, err error, field, words string) {
	t.Helper()
	if wrong, ok := errors.AsType[*sampling.FieldError](err); !ok || wrong.Field != field ||
		!strings.Contains(wrong.Problem, words) {
		t.Errorf("got the error %v, want one about %s with %q", err, field, words)
	}
}

// awaitIdle fails unless the engine comes to hold no sequence and no page.
func awaitIdle(t *testing.T, e *Engine) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(time.Millisecond) {
		if s := e.Stats(); s.Running+s.Waiting+s.PagesInUse == 0 {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the engine still holds work or pages: %+v", s)
		}
	}
}

// underLease calls f while the engine's loop waits.
func underLease(t *testing.T, e *Engine, f func(*runner.Lease)) {
	t.Helper()
	lease, err := e.runner.Acquire(t.Context())
	must(lease, err)(t)
	defer func() { must(0, err)(t) }()
	defer lease.Release(&err)
	f(lease)
}
