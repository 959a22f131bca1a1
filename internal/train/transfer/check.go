package transfer

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"treepo/internal/model/safetensors"
)

// nameVersion is the cure for each failure that a wrongly guessed layout can cause.
const nameVersion = "vLLM packs tensors differently below 0.35, so start this server with " +
	"--trainer-vllm-version and the trainer's version"

const (
	sampleValues = 256
	// Training leaves the cosine of a sample near 1. Bytes from elsewhere in the stream give about 0.
	leastCosine = 0.5
)

// A cutCheck finds out whether an update was cut as the trainer cut it. NCCL does not compare the sizes of a
// broadcast at its two ends: if they differ it hangs, or delivers bytes at wrong places. So the check takes
// tensors that the two layouts place differently, and compares their last values with those in the model's folder.
// Its samples are keyed by the tensor's index. A nil cutCheck accepts everything.
type cutCheck map[int]*sample

type sample struct {
	dtype    string
	original []float32 // the last values of the tensor in the model's folder
	skip     int64     // bytes of the tensor that are still to come before them
	received []byte
}

// A place is where a tensor's last piece lies.
type place struct {
	broadcast int
	piece
}

func (p place) isFarFrom(other place) bool {
	return p.broadcast != other.broadcast || max(p.at-other.at, other.at-p.at) >= p.bytes+alignment
}

func places(broadcasts []broadcast) map[int]place {
	all := map[int]place{}
	for i, b := range broadcasts {
		for _, p := range b.pieces {
			all[p.tensor] = place{i, p}
		}
	}
	return all
}

// newCutCheck returns nil if the layouts agree. It prefers the weights of norm layers, which are similar even in
// two unrelated models.
func newCutCheck(dir string, tensors []safetensors.Tensor, assumed, other []broadcast) cutCheck {
	var norms, moved []int
	here, there := places(assumed), places(other)
	for i, t := range tensors {
		if here[i] != there[i] {
			moved = append(moved, i)
		}
		// A norm's values are all alike, so one that padding alone has moved would look right either way.
		if len(t.Shape) == 1 && strings.Contains(t.Name, "norm") && here[i].isFarFrom(there[i]) {
			norms = append(norms, i)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	c := cutCheck{}
	folder, err := safetensors.OpenFolder(dir)
	if err != nil {
		return c // with no sample, it refuses the update
	}
	defer folder.Close()
	originals := map[string]safetensors.Tensor{}
	for name, t := range folder.Tensors {
		originals[textName(name)] = t
	}
	for _, candidates := range [][]int{norms, moved} {
		for _, i := range candidates {
			if s := newSample(tensors[i], originals[textName(tensors[i].Name)]); s != nil {
				c[i] = s
			}
		}
		if len(c) > 0 {
			break
		}
	}
	return c
}

// textName leaves out the prefix that a multimodal checkpoint has, and a trainer of its text model has not.
func textName(name string) string { return strings.Replace(name, "language_model.", "", 1) }

// newSample returns nil if the original is missing, has another size, or ends in zeros.
func newSample(t, original safetensors.Tensor) *sample {
	total := t.Size()
	if original.DType == "" || original.Size() != total {
		return nil
	}
	count := min(total, sampleValues)
	s := &sample{dtype: t.DType, original: make([]float32, count), skip: sizeOf(t) / int64(total) * int64(total-count)}
	if new(safetensors.Reader).Read(s.original, original, total-count) != nil || dot(s.original, s.original) == 0 {
		return nil
	}
	return s
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// see takes the next bytes of a tensor.
func (c cutCheck) see(tensor int, data []byte) {
	if c[tensor] == nil {
		return
	}
	s := c[tensor]
	skipped := min(s.skip, int64(len(data)))
	s.skip, s.received = s.skip-skipped, append(s.received, data[skipped:]...)
}

func (s *sample) resemblesOriginal() bool {
	values := make([]float32, len(s.original))
	safetensors.Widen(values, s.received, s.dtype)
	return dot(values, s.original) > leastCosine*math.Sqrt(dot(values, values)*dot(s.original, s.original))
}

// errUnchecked is the verdict of a check that has nothing to compare.
var errUnchecked = errors.New("cannot be checked for having been cut in the right places; " + nameVersion)

// verdict returns the result of the check, once the whole update has been seen.
func (c cutCheck) verdict() error {
	if c != nil && len(c) == 0 {
		return errUnchecked
	}
	wrong := 0
	for _, s := range c {
		if !s.resemblesOriginal() {
			wrong++
		}
	}
	if wrong > 0 {
		return fmt.Errorf("seems to have been cut in the wrong places, as %d of %d tensors that were checked are "+
			"unlike the model's; %s", wrong, len(c), nameVersion)
	}
	return nil
}
