package objective

import (
	"math"

	"treepo/internal/sys/exact"
)

// A Schedule is a learning rate that warms up linearly, and then stays, or decays along a cosine or a line.
type Schedule struct {
	LR     float64
	Warmup int // steps
	Steps  int // in the whole run, the warm-up included

	Cycles   float64 // periods of the cosine: 0.5 falls once, and 0 is a constant rate
	Linear   bool    // decay along a line, in place of a cosine
	MinRatio float64 // the decay's floor, as a share of LR
}

// At returns the learning rate after done steps. With a warm-up, the first step's rate is 0.
func (s Schedule) At(done int) float64 {
	if done < s.Warmup {
		return s.LR * float64(done) / float64(s.Warmup)
	}
	if s.Cycles == 0 && !s.Linear {
		return s.LR
	}
	progress := float64(done-s.Warmup) / float64(max(1, s.Steps-s.Warmup))
	if s.Linear {
		return s.LR * (s.MinRatio + float64((1-s.MinRatio)*max(0, 1-progress)))
	}
	_, cos := exact.Sincos(float64(2 * math.Pi * s.Cycles * progress))
	return s.LR * max(s.MinRatio, (1+s.MinRatio+float64((1-s.MinRatio)*cos))/2)
}
