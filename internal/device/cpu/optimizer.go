package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

const (
	// A piece of a parameter is a task. A part of a piece stays in the L1 cache from its
	// update to its rounding; it is whole blocks of a matrix.
	pieceSize = 32 * partSize
	partSize  = square
)

type piece struct {
	parameter device.Parameter
	*slots
	from, to int
}

func piecesOf(all []device.Parameter) []piece {
	var pieces []piece
	for _, p := range all {
		s, size := slotsOf(p)
		for from := 0; from < size; from += pieceSize {
			pieces = append(pieces, piece{p, s, from, min(size, from+pieceSize)})
		}
	}
	return pieces
}

// sumParts adds up a figure of each part of the parameters, in a fixed order.
func (d *Device) sumParts(all []device.Parameter, figure func(part piece, worker int) float64) float64 {
	pieces := piecesOf(all)
	sums := make([]float64, len(pieces))
	d.inGroups(len(pieces), 1, func(i, worker int) {
		part, sum := pieces[i], 0.0
		for ; part.from < pieces[i].to; part.from = part.to {
			part.to = min(part.from+partSize, pieces[i].to)
			sum += figure(part, worker)
		}
		sums[i] = sum
	})
	total := 0.0
	for _, sum := range sums {
		total += sum
	}
	return total
}

func (p piece) of(s device.Slot) []float32 { return p.slots[s][p.from:p.to] }

// Zero implements [device.Training].
func (d *Device) Zero(all []device.Parameter, s device.Slot) error {
	pieces := piecesOf(all)
	d.inGroups(len(pieces), 1, func(i, _ int) { clear(pieces[i].of(s)) })
	return nil
}

// AdamW implements [device.Training].
func (d *Device) AdamW(all []device.Parameter, s device.Step) (int64, error) {
	d.back.flipped = nil
	step := new(kernel.AdamStep(s.Constants()))
	return int64(d.sumParts(all, func(p piece, worker int) float64 {
		master := p.of(device.Master)
		d.kernels.AdamW(master, p.of(device.Gradient), p.of(device.ExpAvg), p.of(device.ExpAvgSq), step)
		m, ok := p.parameter.(*matrix)
		if !ok {
			return float64(roundInto(p.of(device.Served), master))
		}
		w := &d.workers[worker]
		w.terms = grown(w.terms, partSize)
		d.kernels.PackPanel(w.terms, master)
		return float64(kernel.Replace(m.data[p.from:p.to], w.terms))
	})), nil
}
