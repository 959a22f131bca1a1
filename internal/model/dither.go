package model

import (
	"hash/fnv"
	"math"
	"slices"

	"treepo/internal/model/safetensors"
	"treepo/sampling"
)

// Weights are served in bf16. Fine-tuning a bf16 model moves most of its weights by far less than the gap between two
// bf16 values, so rounding to the nearest would take them back to where they started. Such weights are dithered
// (rounded stochastically), which keeps the update on average. Weights that never were bf16 have no such update to
// lose, and are rounded to the nearest, which adds half as much variance.

const (
	droppedBits = 0xffff     // the bits of a float32 that bf16 lacks
	exponent    = 0x7f800000 // all ones in an infinity or a NaN
)

// dither is stochastic rounding: it rounds each value to one of the two bf16 values around it, with probabilities that
// keep its mean. Exact bf16 values do not change. values are the named tensor's elements from the index first on.
//
// A draw depends only on the name, the element's number and the two bf16 values. So threads, ranks and the order of
// tensors do not matter, and a weight that moves one way over several pushes is never rounded back the other way.
func dither(values []float32, name string, first int) {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	key := sampling.Key(hash.Sum64())
	for i, v := range values {
		bits := math.Float32bits(v)
		if bits&droppedBits == 0 {
			continue
		}
		moved := bits + uint32(key.Uniform((first+i)<<16|int(bits>>16))*(droppedBits+1))
		if bits&exponent != exponent && moved&exponent != exponent {
			bits = moved
		}
		values[i] = math.Float32frombits(bits &^ droppedBits)
	}
}

func nearestBF16(x float32) float32 {
	bits := math.Float32bits(x)
	return math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ droppedBits)
}

// needsDither reports whether a checkpoint's float32 and float16 weights lie unevenly between bf16 values, as they do
// after a bf16 model has been fine-tuned. It looks at a sample from the middle of each tensor that the weights take.
func (l *loader) needsDither(w *Weights) (bool, error) {
	const sampleSize = 4096
	var eighths [8]int // of the gap between two bf16 values; the first is centred on one
	var reader safetensors.Reader
	buffer, total := make([]float32, sampleSize), 0.0
	for _, want := range tensorsOf(w.learnt()) {
		t, ok := l.tensors[want.Name]
		if !ok || t.DType == "BF16" {
			continue
		}
		sample := buffer[:min(sampleSize, want.Size())]
		if err := reader.Read(sample, t, (want.Size()-len(sample))/2); err != nil {
			return false, err
		}
		for _, v := range sample {
			if v != 0 {
				eighths[(math.Float32bits(v)+0x1000)&droppedBits>>13]++
				total++
			}
		}
	}
	// Chance gives a count a standard deviation of a third of the root of the total, so this allows six of those.
	// Below an excess of one value in 400, rounding to the nearest loses at most about 2% of an update.
	return float64(slices.Max(eighths[:])) > total/8+2*math.Sqrt(total)+total/400, nil
}
