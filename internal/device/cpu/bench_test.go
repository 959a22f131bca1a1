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
	const inputs, outputs, layers, mostRows = 896, 4864, 32, 512
	d := must(Open(0))
	defer d.Close()
	ones := slices.Repeat([]float32{1}, inputs*outputs)
	var weights []device.Matrix
	for range layers {
		weights = append(weights, must(d.NewMatrix(outputs, inputs)))
		d.Import(weights[len(weights)-1], device.Served, 0, ones)
	}
	x, y := must(d.NewBuffer(mostRows, inputs)), must(d.NewBuffer(mostRows, outputs))
	for _, rows := range []int{1, 2, 8, 16, 32, 64, mostRows} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			limits := must(MeasureLimits(0))
			d.Write(x, ones[:rows*inputs])
			for b.Loop() {
				for _, w := range weights {
					d.Linear(y, x, device.Projection{Weight: w})
				}
			}
			bytes := 2 * inputs * outputs * layers * float64(b.N) / b.Elapsed().Seconds()
			b.ReportMetric(bytes*float64(rows)/1e9, "GFLOP/s")
			b.ReportMetric(100*max(bytes*float64(rows)/limits.Flops, bytes/limits.Bytes), "%limit")
		})
	}
}
