package parallel

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"treepo/internal/device"
	"treepo/internal/device/cpu"
	"treepo/internal/sys/collective"
	"treepo/internal/testing/channels"
)

func TestEveryRowHasOneOwnerAndSharesAreEven(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		p, largest := partition{chunkSize: random.IntN(1 << 16), loads: make([]int64, 1+random.IntN(70))}, 0
		for range 30 {
			rows, columns, first := 1+random.IntN(3000), 1+random.IntN(500), p.chunks
			spans, step := p.deal(rows, columns), p.chunkRows(columns)
			largest = max(largest, step*columns)
			spans = slices.DeleteFunc(spans, func(s span) bool { return s.rows() == 0 })
			slices.SortFunc(spans, func(a, b span) int { return a.from - b.from })
			next := 0
			for _, s := range spans {
				if s.from != next || s.from%device.ShardRows != 0 || s.chunk != first+s.from/step {
					t.Fatalf("%d rows are dealt as %v", rows, spans)
				}
				next = s.to
			}
			if next != rows {
				t.Fatalf("%d rows are dealt as %v", rows, spans)
			}
		}
		if gap := slices.Max(p.loads) - slices.Min(p.loads); gap > 3*int64(largest) {
			t.Fatalf("the shares are %v, and a chunk has at most %d", p.loads, largest)
		}
	}
}

// The sum is checked against plain float32 additions, of terms that round differently in any other order.
func TestGradientsAreAddedInTheOrderOfTheMicroBatches(t *testing.T) {
	const rows, columns, microBatches = 200, 33, 7
	random, terms := rand.New(rand.NewPCG(3, 4)), make([][]float32, microBatches)
	want := make([]float32, rows*columns)
	for i := range terms {
		for at := range want {
			terms[i] = append(terms[i], float32(random.NormFloat64()))
			want[at] += terms[i][at]
		}
	}
	sum := func(g collective.Group) ([]float32, error) {
		d, err := cpu.Open(1)
		if err != nil {
			return nil, err
		}
		defer d.Close()
		m, _ := d.NewMatrix(rows, columns)
		z, err := NewZeRO(d, g, [][]device.Parameter{{m}}, nil, false)
		if err != nil {
			return nil, err
		}
		for first := 0; first < microBatches; first += g.Size {
			if first+g.Rank < microBatches {
				d.Import(m, device.Gradient, 0, terms[first+g.Rank])
			}
			z.Reduce(0, min(g.Size, microBatches-first))
		}
		got := make([]float32, len(want))
		z.Export(m, device.Gradient, 0, got)
		_, err = z.Wait()
		return got, err
	}
	for _, size := range []int{1, 2, 3, 5, 9} {
		var ranks sync.WaitGroup
		for _, g := range channels.Groups(t.Context(), size) {
			ranks.Go(func() {
				if got, err := sum(g); err != nil || !slices.Equal(got, want) {
					t.Errorf("rank %d of %d has another sum (%v)", g.Rank, size, err)
				}
			})
		}
		ranks.Wait()
	}
}
