//go:build cuda

package cuda

import (
	"fmt"
	"testing"

	"treepo/internal/device"
	"treepo/internal/sys/collective"
)

// BenchmarkRead measures the limit of decoding: a sum over memory that is far larger than the L2 cache.
func BenchmarkRead(b *testing.B) {
	d, rows := open(b), 1<<16
	if testing.Short() {
		rows = 8
	}
	const columns = 1 << 14
	m, values := must(d.NewMatrix(rows, columns))(b), normal(1, 8*columns)
	must(0, d.Train(m, false))(b)
	for first := 0; first < rows*columns; first += len(values) {
		d.Import(m, device.Gradient, first, values)
	}
	b.SetBytes(4 * int64(rows) * columns)
	for b.Loop() {
		must(d.SumSquares([]collective.Memory{d.Slot(m, device.Gradient)}))(b)
	}
}

// BenchmarkMatmul times the matmuls of Qwen2.5-7B, as tests/gpucheck/cublas.py does for cuBLAS:
// back to back in a graph, on copies of the weight that together overflow the L2 cache.
func BenchmarkMatmul(b *testing.B) {
	shapes := [][2]int{{4608, 3584}, {3584, 3584}, {37888, 3584}, {3584, 18944}}
	batches := []int{1, 64, 256, 2048, 8192}
	rotated := 400 << 20
	if testing.Short() {
		shapes, batches, rotated = [][2]int{{40, 64}}, []int{1}, 1
	}
	noise := normal(1, 1_000_003)
	values := func(n int) (all []float32) {
		for len(all) < n {
			all = append(all, noise...)
		}
		return all[:n]
	}
	for _, shape := range shapes {
		b.Run(fmt.Sprint(shape[0], "x", shape[1]), func(b *testing.B) {
			d, outputs, inputs := open(b), shape[0], shape[1]
			weights := make([]device.Matrix, ceil(rotated, 2*outputs*inputs))
			weight := values(outputs * inputs)
			for i := range weights {
				weights[i] = matrixOf(b, d, inputs, weight)
			}
			for _, rows := range batches {
				x := bufferOf(b, d, inputs, values(rows*inputs)).(*buffer)
				x = &buffer{grid: grid(d.readTiles(x)), rounded: true}
				y := must(d.NewBuffer(rows, outputs))(b)
				round := func() {
					for _, w := range weights {
						d.Linear(y, x, device.Projection{Weight: w})
					}
					d.submit(true)
				}
				b.Run(fmt.Sprint(rows), func(b *testing.B) {
					for range 1 + sightingsToCapture {
						round()
					}
					must(d.Wait())(b)
					b.ResetTimer()
					for range b.N {
						round()
					}
					must(d.Wait())(b)
					b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(b.N*len(weights)), "us/matmul")
				})
			}
		})
	}
}
