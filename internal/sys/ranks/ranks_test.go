package ranks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func environment(text string) func(string) string {
	return func(name string) string {
		for field := range strings.FieldsSeq(text) {
			if value, ok := strings.CutPrefix(field, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func TestLaunchers(t *testing.T) {
	const srun = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=16 SLURM_JOB_ID=7 SLURMD_NODENAME=n10 SLURM_STEP_NUM_NODES="
	for text, want := range map[string]Launch{
		"":                              {Size: 1},
		"SLURM_PROCID=0 SLURM_NTASKS=8": {Size: 1}, // a batch script
		srun + "2":                      {5, 16, "srun", "n10", "7"},
		srun + "1":                      {5, 16, "srun", "", "7"},
		"PMI_RANK=1 PMI_SIZE=2":         {1, 2, "mpiexec", "", ""},

		"RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a":                {1, 4, "torchrun or Ray", "", ""},
		srun + "2 RANK=9 WORLD_SIZE=16 MASTER_ADDR=a":                         {9, 16, "torchrun or Ray", "a", ""},
		"TREEPO_RANK=1 TREEPO_WORLD_SIZE=2 RANK=0 WORLD_SIZE=1 MASTER_ADDR=a": {1, 2, supervisor, "", ""},
	} {
		if got, err := Find(environment(text)); got != want || err != nil {
			t.Errorf("%s gives %+v, %v", text, got, err)
		}
	}
	if _, err := Find(environment("RANK=2 WORLD_SIZE=2")); !strings.Contains(fmt.Sprint(err), `RANK="2"`) {
		t.Errorf("got %v", err)
	}
}

func FuzzFind(f *testing.F) {
	f.Add("RANK=1 WORLD_SIZE=4")
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := Find(environment(text)); err == nil && (l.Rank < 0 || l.Rank >= l.Size || l.Size > Most) {
			t.Errorf("got %+v", l)
		}
	})
}

func options(dir, config string) Options {
	same := map[string]string{"config": config}
	return Options{Dir: dir, Same: same, Timeout: time.Hour, Notef: func(string, ...any) {}}
}

// meet has a rank for each config.
func meet(t *testing.T, dir string, configs ...string) ([]*Session, []error) {
	sessions, errs := make([]*Session, len(configs)), make([]error, len(configs))
	var joining sync.WaitGroup
	for rank, config := range configs {
		joining.Go(func() {
			sessions[rank], errs[rank] = Join(t.Context(), Launch{Rank: rank, Size: len(configs)}, options(dir, config))
		})
	}
	joining.Wait()
	return sessions, errs
}

func TestRanksMeetShareAndLeaveDespiteAKilledRunsFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, invitationName), []byte(`{"Addr`), 0o600); err != nil {
		t.Fatal(err)
	}
	sessions, errs := meet(t, dir, "a", "a", "a")
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	for rank, s := range sessions {
		running.Go(func() {
			all, err := s.Share([]byte{byte(rank)})
			if got := fmt.Sprint(all, err, s.LocalRank, s.LocalSize, s.Leave(nil)); got != fmt.Sprint(
				[][]byte{{0}, {1}, {2}}, nil, rank, 3, nil) {
				t.Errorf("rank %d: %s", rank, got)
			}
		})
	}
	running.Wait()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAnotherConfigIsRefusedOnAllRanks(t *testing.T) {
	_, errs := meet(t, t.TempDir(), "a", "a", "b")
	for rank, err := range errs {
		if !strings.Contains(fmt.Sprint(err), "rank 2 has another config") {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
}

func TestTheRendezvousIsOnLoopbackAndNeedsItsSecret(t *testing.T) {
	dir, ended := t.TempDir(), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, err := Join(ctx, Launch{Size: 2}, options(dir, "a"))
		ended <- err
	}()
	var invited invitation
	for text := []byte{}; json.Unmarshal(text, &invited) != nil; time.Sleep(time.Millisecond) {
		text, _ = os.ReadFile(filepath.Join(dir, invitationName))
	}
	if !strings.HasPrefix(invited.Address, "127.0.0.1:") {
		t.Fatalf("it listens at %s", invited.Address)
	}
	conn, err := net.Dial("tcp", invited.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	own, _ := newHello(Launch{Rank: 1, Size: 2}, options(dir, "a").Same)
	_ = json.NewEncoder(conn).Encode(own)
	if answer, _ := io.ReadAll(conn); len(answer) > 0 {
		t.Errorf("it answers %s", answer)
	}
	cancel()
	if err := <-ended; !strings.Contains(fmt.Sprint(err), "rank 1 has not joined") {
		t.Errorf("got %v", err)
	}
}

func TestAllRanksNameTheOneThatDied(t *testing.T) {
	sessions, errs := meet(t, t.TempDir(), "a", "a", "a")
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	sessions[2].ending.Do(func() {}) // it has no last word
	sessions[2].links[0].conn.Close()
	for _, s := range sessions[:2] {
		if _, err := s.Share([]byte{1}); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "rank 2 has died") {
			t.Errorf("rank %d: %v", s.Rank, err)
		}
	}
}

func TestVerdicts(t *testing.T) {
	waiting := func(d time.Duration) status { return status{Waiting: true, For: d} }
	left := func(d time.Duration, err string) status { return status{true, d, true, err} }
	for want, all := range map[string][]status{
		"false":                          {waiting(time.Second), {}, left(time.Second, "no")},
		"true over":                      {left(time.Hour, "no"), left(0, "")},
		"true rank 2 has kept rank 1":    {waiting(0), waiting(time.Hour), {}},
		"true rank 1 has failed: no":     {waiting(0), left(2*leaving, "no")},
		"true rank 0 has waited 1m0s":    {waiting(time.Hour), waiting(0)},
		"true rank 0 has kept rank 1 wa": {{}, left(time.Hour, "")},
	} {
		last, ended := verdict(all, time.Minute)
		if last.Over {
			last.Failure = "over"
		}
		if got := fmt.Sprint(ended, " ", last.Failure); !strings.HasPrefix(got, want) {
			t.Errorf("%+v gives %q, want %q", all, got, want)
		}
	}
}
