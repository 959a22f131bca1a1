package cpu

import (
	"fmt"
	"slices"
	"testing"

	"treepo/internal/device"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// BenchmarkLinear streams more weights than a cache holds, on all threads, as a step does.
func BenchmarkLinear(b *testing.B) {
	for _, p := range []device.Precision{device.BF16, device.Int8} {
		b.Run(p.String(), func(b *testing.B) { benchmarkLinear(b, p) })
	}
}

func benchmarkLinear(b *testing.B, p device.Precision) {
	const inputs, outputs, layers, mostRows = 896, 4864, 32, 512
	d := must(Open(0))
	defer d.Close()
	ones := slices.Repeat([]float32{1}, inputs*outputs)
	var weights []device.Matrix
	for range layers {
		weights = append(weights, must(p.NewMatrix(d, outputs, inputs)))
		d.Import(weights[len(weights)-1], device.Served, 0, ones)
	}
	x, y := must(d.NewBuffer(mostRows, inputs)), must(d.NewBuffer(mostRows, outputs))
	for _, rows := range []int{1, 2, 8, 16, 32, 64, mostRows} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			limits := must(MeasureLimits(0, p))
			d.Write(x, ones[:rows*inputs])
			for b.Loop() {
				for _, w := range weights {
					d.Linear(y, x, device.Projection{Weight: w})
				}
			}
			matrices := layers * float64(b.N) / b.Elapsed().Seconds()
			flops := matrices * 2 * inputs * outputs * float64(rows)
			bytes := matrices * float64(d.Slot(weights[0], device.Served).Bytes)
			b.ReportMetric(flops/1e9, "GFLOP/s")
			b.ReportMetric(100*max(flops/limits.Flops, bytes/limits.Bytes), "%limit")
		})
	}
}
