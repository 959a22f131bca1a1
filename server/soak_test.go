package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A soaked request is one whose response is kept, to be compared with the same request run alone.
type soaked struct {
	path    string
	request object
	version int64
	result  string
}

// resultOf returns what does not differ from call to call.
func resultOf(body []byte) (result string, version int64) {
	var r struct {
		Choices, Trees json.RawMessage
		Version        int64 `json:"weight_version"`
	}
	_ = json.Unmarshal(body, &r) // what is no JSON equals no other result
	return string(r.Choices) + string(r.Trees), r.Version
}

func randomRequest(random *rand.Rand) (path string, request object) {
	request = object{
		"prompt": strings.Repeat("shared ", random.IntN(12)) + fmt.Sprint(random.IntN(50)),
		"seed":   random.Int64N(1 << 50), "n": 1 + random.IntN(4),
	}
	if random.IntN(2) == 0 {
		return completionsPath, with(request, object{"max_tokens": 1 + random.IntN(30), "logprobs": 1})
	}
	return treePath, with(request, object{"max_token_per_step": 1 + random.IntN(10), "max_depth": 3})
}

// heap returns what a collection found alive. HeapAlloc would add the garbage made since, which under
// load is as much again.
func (s *site) heap() (bytes uint64, resident float64) {
	live := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtime.GC()
	runtimemetrics.Read(live)
	_, rest, _ := strings.Cut(s.get("/metrics").body, "\nprocess_resident_memory_bytes ")
	_, _ = fmt.Sscan(rest, &resident) // not every system has it
	return live[0].Value.Uint64(), resident
}

// TestSoak has 256 clients, of which a third leave midway, on a cache of 16 pages, while the weights change
// 30 times. It takes at least as long as TREEPO_SOAK says, or else two seconds.
func TestSoak(t *testing.T) {
	const clients, updates, models, kept = 256, 30, 3, 600
	length, err := time.ParseDuration(os.Getenv("TREEPO_SOAK"))
	if err != nil {
		length = 2 * time.Second
	}
	var files []string
	var alone []*site
	for seed := range uint64(models) {
		dir, all, _ := another(t, seed)
		files, alone = append(files, all.file()), append(alone, start(t, setup{dir: dir}))
	}
	s := start(t, setup{cache: 16 * 16 << 10})
	s.client.Transport.(*http.Transport).MaxIdleConnsPerHost = clients
	s.push("?weight_version=3", files[0])
	goroutines := runtime.NumGoroutine()

	ctx, end := context.WithCancel(t.Context())
	defer end()
	var work sync.WaitGroup
	var answered, left atomic.Int64
	var patience atomic.Int64 // how long the last answer took, so that a client leaves at any point of one
	patience.Store(int64(time.Second))
	samples := make([][]soaked, clients)
	for client := range clients {
		work.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), 1))
			for n := 0; ctx.Err() == nil; n++ {
				path, request := randomRequest(random)
				own, leave := context.WithCancel(t.Context())
				if client%3 == 0 {
					request["stream"] = random.IntN(2) == 0
					time.AfterFunc(time.Duration(random.Int64N(patience.Load())), leave)
				}
				start := time.Now()
				response, err := s.open(own, http.MethodPost, path, request)
				var body []byte
				if err == nil {
					body, err = io.ReadAll(response.Body)
					response.Body.Close()
				}
				switch gone := own.Err() != nil; {
				case err != nil && gone:
					left.Add(1)
				case err != nil || response.StatusCode != http.StatusOK ||
					strings.Contains(string(body), `data: {"error"`):
					t.Errorf("%v got %.200s, %v", request, body, err)
					end()
				case client%3 != 0:
					patience.Store(int64(time.Since(start)) + 1)
					answered.Add(1)
					result, version := resultOf(body)
					sample, most := (soaked{path, request, version, result}), 1+kept/clients
					if n < most { // an even sample of the whole run
						samples[client] = append(samples[client], sample)
					} else if i := random.IntN(n + 1); i < most {
						samples[client][i] = sample
					}
				}
				leave()
			}
		})
	}
	var heaps []uint64
	for i := 1; i <= updates && ctx.Err() == nil; i++ {
		next := time.After(length / updates)
		s.push("", files[i%models])
		heap, resident := s.heap()
		heaps = append(heaps, heap)
		t.Logf("update %d: %d answered, %d left, heap %.1f MiB, resident %.1f MiB",
			i, answered.Load(), left.Load(), float64(heap)/(1<<20), resident/(1<<20))
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
	eventually(t, "the cache has proved too small", func() bool {
		return ctx.Err() != nil || answered.Load() > 0 && s.engine.Stats().Preemptions > 0
	})
	end()
	work.Wait()

	eventually(t, "no page is held", s.idle)
	for name := range s.metrics() {
		if strings.Contains(name, `status="5`) {
			t.Errorf("there is a series %s", name)
		}
	}
	s.client.CloseIdleConnections()
	eventually(t, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= goroutines })
	if len(heaps) == updates && slices.Min(heaps[updates-3:]) > slices.Min(heaps[3:6])+8<<20 {
		t.Errorf("the heap grew: %v", heaps)
	}
	compared := 0
	for _, own := range samples {
		for _, sample := range own {
			want, _ := resultOf([]byte(alone[sample.version%models].post(sample.path, sample.request).body))
			equal(t, fmt.Sprint(sample.request, " on weights ", sample.version), sample.result, want)
			compared++
		}
	}
	t.Logf("%d responses equal those run alone, after %d preemptions", compared, s.engine.Stats().Preemptions)
	if compared == 0 || s.engine.Stats().Preemptions == 0 {
		t.Error("nothing was compared, or the cache was not too small")
	}
}
