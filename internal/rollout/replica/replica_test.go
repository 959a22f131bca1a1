package replica

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"treepo/internal/device"
)

func TestASilentServerCostsOneWaitAndComesBack(t *testing.T) {
	var hangs atomic.Bool
	serve := func(mayHang bool) string {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if mayHang && hangs.Load() {
				<-r.Context().Done()
			}
			fmt.Fprint(w, "{}")
		}))
		t.Cleanup(s.Close)
		return s.URL
	}
	var log strings.Builder
	p, err := New([]string{serve(true), serve(false)}, func(format string, args ...any) {
		fmt.Fprintf(&log, format, args...)
	})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	push := func(ctx context.Context, pool *Pool, version int64) error {
		return pool.Push(ctx, Weights{Version: version, Model: func() ([]byte, error) { return nil, nil }})
	}
	silent, sound := p.servers[0], p.servers[1]
	hangs.Store(true)
	p.healthEvery, p.healthWait, p.servers = time.Millisecond, 50*time.Millisecond, p.servers[:1]
	if err := push(t.Context(), p, 1); !errors.Is(err, errSilent) {
		t.Fatal(err)
	}

	// This pool would wait for a day, if it waited at all.
	patient := &Pool{
		servers: []*server{silent, sound}, notef: p.notef, healthEvery: time.Hour, healthWait: 24 * time.Hour,
	}
	if err := push(t.Context(), patient, 2); err != nil || sound.version != 2 || silent.version != 0 {
		t.Fatalf("%v, with the versions %d and %d", err, sound.version, silent.version)
	}
	hangs.Store(false)
	for silent.silent.Load() {
		time.Sleep(time.Millisecond)
	}
	if err := push(t.Context(), patient, 3); err != nil || silent.version != 3 ||
		!strings.Contains(log.String(), "is back") {
		t.Fatalf("%v, with version %d: %s", err, silent.version, &log)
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
				fmt.Fprintf(w, `{"numerics": %q}`, theirs.Numerics())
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
			if got := p.SameBits(ours.Numerics()); got != (ours == sameAs) {
				t.Errorf("%v and %v give %v", theirs, ours, got)
			}
		}
	}
}
