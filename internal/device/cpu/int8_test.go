package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

func normalValues(seed uint64, n int, spread float64) []float32 {
	r, x := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range x {
		x[i] = kernel.Widen(kernel.Round(float32(spread * r.NormFloat64())))
	}
	return x
}

func openForTest(t *testing.T, threads int) *Device {
	d := must(Open(threads))
	t.Cleanup(func() { d.Close() })
	return d
}

func trainedMatrix(t *testing.T, d *Device, p device.Precision, weights []float32, inputs int) device.Matrix {
	m := must(p.NewMatrix(d, len(weights)/inputs, inputs))
	if err := d.KeepBF16(m); err != nil || d.Train(m, false) != nil {
		t.Fatal("no memory")
	}
	d.Import(m, device.Served, 0, weights)
	d.Import(m, device.Master, 0, weights)
	return m
}

// A linearCase is the inputs of a linear layer's forward and backward pass.
type linearCase struct {
	inputs   int
	w, x, dy []float32
}

func newLinearCase(rows, outputs, inputs int) linearCase {
	return linearCase{
		inputs, normalValues(1, outputs*inputs, 0.1),
		normalValues(2, rows*inputs, 1), normalValues(3, rows*outputs, 1e-4),
	}
}

// run returns the output, and the gradients of the input and of the weight.
func (c linearCase) run(t *testing.T, d *Device, p device.Precision) [3][]float32 {
	rows, outputs := len(c.x)/c.inputs, len(c.w)/c.inputs
	layer := device.Projection{Weight: trainedMatrix(t, d, p, c.w, c.inputs)}
	x, y, dw := must(d.NewBuffer(rows, c.inputs)), must(d.NewBuffer(rows, outputs)), make([]float32, len(c.w))
	d.Write(x, c.x)
	d.Linear(y, x, layer)
	output := d.Read(y)
	d.Write(y, c.dy)
	d.LinearBackward(x, y, layer)
	d.Export(layer.Weight, device.Gradient, 0, dw)
	return [3][]float32{output, d.Read(x), dw}
}

// wantCloseToBF16 allows twice the error that two sides of normal values get from rounding, which is about 1%.
func (c linearCase) wantCloseToBF16(t *testing.T) {
	t.Helper()
	d := openForTest(t, 2)
	want := c.run(t, d, device.BF16)
	for i, got := range c.run(t, d, device.Int8) {
		var errors, squares float64
		for j, v := range want[i] {
			errors, squares = errors+math.Pow(float64(got[j]-v), 2), squares+math.Pow(float64(v), 2)
		}
		if relative := math.Sqrt(errors / squares); !(relative > 0 && relative < 0.022) {
			t.Errorf("%s has a relative error of %.4f", [...]string{"y", "dx", "dw"}[i], relative)
		}
	}
}

func TestInt8IsCloseToBF16InAllThreeMatmuls(t *testing.T) {
	newLinearCase(1, 70, 24).wantCloseToBF16(t)
	newLinearCase(2*passRows+5, 2*passOutputs+40, 90).wantCloseToBF16(t)
}

// One value in each block rotates to 64 equal ones, so every product is 127 * 127.
func TestInt8GradientsDoNotOverflowOnLongAxes(t *testing.T) {
	const long = 2 * kernel.MaxInt8Terms
	for _, shape := range [][2]int{{1, long}, {long, 1}} {
		c := linearCase{1, make([]float32, shape[1]), make([]float32, shape[0]), make([]float32, long)}
		for i := 0; i < long; i += kernel.Int8Block {
			c.w[i%len(c.w)], c.x[i%len(c.x)], c.dy[i] = 1, 1, 1
		}
		results := c.run(t, openForTest(t, 2), device.Int8)
		if got := results[1+shape[0]/long][0]; math.Abs(float64(got)/(long/kernel.Int8Block)-1) > 1e-4 {
			t.Errorf("with %d rows and %d outputs, the long sum is %v", shape[0], shape[1], got)
		}
	}
	_, err := openForTest(t, 1).NewInt8Matrix(1, kernel.MaxInt8Terms+1)
	if err == nil || !strings.Contains(err.Error(), "use bf16") {
		t.Errorf("a matrix of too many inputs gave %v", err)
	}
}

func TestWhatIsNotFiniteReachesAnInt8Gradient(t *testing.T) {
	d := openForTest(t, 1)
	for _, bad := range []float32{float32(math.NaN()), float32(math.Inf(1))} {
		for side := range 2 {
			c := newLinearCase(3, 40, 40)
			clear([][]float32{c.x, c.dy}[side][:40]) // the token's other row is zero
			[][]float32{c.dy, c.x}[side][5] = bad
			dw := c.run(t, d, device.Int8)[2]
			if !slices.ContainsFunc(dw, func(v float32) bool { return math.IsNaN(float64(v)) }) {
				t.Errorf("%v on side %d left the gradient finite", bad, side)
			}
		}
	}
}

func TestInt8MatmulsHaveTheSameBitsOnAnyKernelsAndThreads(t *testing.T) {
	c := newLinearCase(passRows+9, passOutputs+7, 33)
	want := c.run(t, openForTest(t, 1), device.Int8)
	for _, set := range kernel.Available() {
		t.Setenv(KernelsVariable, set.Name())
		for i, got := range c.run(t, openForTest(t, 3), device.Int8) {
			if !slices.Equal(got, want[i]) {
				t.Errorf("the %s kernels change result %d", set.Name(), i)
			}
		}
	}
}

func TestInt8WeightsDependOnlyOnTheBF16Weights(t *testing.T) {
	const outputs, inputs = 96, 128
	d, weights := openForTest(t, 2), normalValues(1, outputs*inputs, 0.1)
	quantized := func(m device.Matrix) []kernel.Term {
		return m.(*matrix).quantized
	}
	whole := must(d.NewInt8Matrix(outputs, inputs))
	d.Import(whole, device.Served, 0, weights)

	inPieces, near := must(d.NewInt8Matrix(outputs, inputs)), slices.Clone(weights)
	for i := range near {
		near[i] *= 1.0005 // the same bf16
	}
	for _, rows := range [][2]int{{70, 96}, {0, 5}, {5, 70}} {
		d.Import(inPieces, device.Served, rows[0]*inputs, near[rows[0]*inputs:rows[1]*inputs])
	}
	raw, bf16 := must(d.NewInt8Matrix(outputs, inputs)), []byte(nil)
	for _, v := range weights {
		bf16 = append(bf16, byte(math.Float32bits(v)>>16), byte(math.Float32bits(v)>>24))
	}
	if importer, ok := any(d).(device.BF16Importer); !ok || !importer.ImportBF16(raw, 0, bf16) {
		t.Fatal("ImportBF16 did nothing")
	}
	stepped := trainedMatrix(t, d, device.Int8, normalValues(2, outputs*inputs, 1), inputs)
	d.Import(stepped, device.Master, 0, near)
	must(d.AdamW([]device.Parameter{stepped}, device.Step{Beta1: 0.9, Beta2: 0.9, Epsilon: 1e-8, Count: 1}))
	d.Requantize([]device.Parameter{stepped})
	for name, m := range map[string]device.Matrix{"in pieces": inPieces, "as bf16": raw, "by a step": stepped} {
		if !slices.Equal(quantized(m), quantized(whole)) {
			t.Errorf("weights that came %s have other int8", name)
		}
	}
}

// Each step is about 500 times smaller than the gap between two int8 values. The few int8 weights that cross a gap
// must carry all that the step does to the bf16 weights, but for chance.
func TestSmallStepsReachTheInt8WeightsOnAverage(t *testing.T) {
	const outputs, inputs, rate = 4096, 1024, 1e-6
	d, gradient := openForTest(t, 2), normalValues(2, outputs*inputs, 1)
	m := trainedMatrix(t, d, device.Int8, normalValues(1, outputs*inputs, 0.02), inputs)
	onlyInt8 := &matrix{quantized: m.(*matrix).quantized, outputs: outputs, inputs: inputs}
	export := func(m device.Matrix) []float32 {
		values := make([]float32, len(gradient))
		d.Export(m, device.Served, 0, values)
		return values
	}
	// descent returns how many steps the weights have moved downhill: a mean, and its standard error.
	descent := func(start, now []float32) (mean, spread float64) {
		for i, g := range gradient {
			moved := float64(start[i]-now[i]) * math.Copysign(1/rate, float64(g)) / float64(len(gradient))
			mean, spread = mean+moved, spread+moved*moved
		}
		return mean, math.Sqrt(spread)
	}
	startBF16, startInt8 := export(m), export(onlyInt8)
	for step := 1; step <= 10; step++ {
		d.Import(m, device.Gradient, 0, gradient)
		must(d.AdamW([]device.Parameter{m},
			device.Step{Rate: rate, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, GradientScale: 1, Count: step}))
		d.Requantize([]device.Parameter{m})
		if step != 1 && step != 10 {
			continue
		}
		want, _ := descent(startBF16, export(m))
		got, chance := descent(startInt8, export(onlyInt8))
		t.Logf("after %d steps bf16 has moved by %.4f, and int8 by %.4f ± %.4f", step, want, got, chance)
		if math.Abs(got-want) > 3*chance || want < 6*chance {
			t.Error("the int8 weights do not follow, or the case is too small to tell")
		}
	}
}
