package cluster

import (
	"math/bits"
	"runtime"
	"testing"
)

func TestCPUsAreDividedOnlyAmongRanksThatShareThem(t *testing.T) {
	low, high, all := []byte{0xff}, []byte{0, 0xff}, []byte{0xff, 0xff}
	for name, c := range map[string]struct {
		masks [][]byte
		nodes []int
		want  int
	}{
		"each bound to its own":   {[][]byte{low, high}, []int{0, 0}, 1},
		"not bound":               {[][]byte{all, all, all}, []int{0, 0, 0}, 3},
		"two bound to a socket":   {[][]byte{low, high, low, high}, []int{0, 0, 0, 0}, 2},
		"on another machine":      {[][]byte{all, all, all, all}, []int{0, 0, 1, 1}, 2},
		"a mask that is not read": {[][]byte{low, nil}, []int{0, 0}, 2},
	} {
		if got := sharers(0, c.nodes, c.masks); got != c.want {
			t.Errorf("%s: %d ranks share the CPUs of rank 0, not %d", name, got, c.want)
		}
	}
}

func TestABoundRankKeepsAllOfItsCPUs(t *testing.T) {
	if got := (&Cluster{LocalSize: 4, cpuSharers: 1}).Threads(0); got != 0 {
		t.Errorf("it takes %d threads, and not the default", got)
	}
	if got := (&Cluster{LocalSize: 4, cpuSharers: 2 * runtime.NumCPU()}).Threads(0); got != 1 {
		t.Errorf("a crowded rank takes %d threads", got)
	}
}

func TestTheMaskHasABitForEachCPU(t *testing.T) {
	count := 0
	for _, b := range cpuMask() {
		count += bits.OnesCount8(b)
	}
	if runtime.GOOS == "linux" && count != runtime.NumCPU() {
		t.Errorf("it has %d bits for %d CPUs", count, runtime.NumCPU())
	}
}
