package cpu

import (
	"sync/atomic"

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
	step, pieces := new(kernel.AdamStep(s.Constants())), piecesOf(all)
	var changed atomic.Int64
	d.inGroups(len(pieces), 1, func(i, worker int) {
		count := int64(0)
		for part := pieces[i]; part.from < pieces[i].to; part.from = part.to {
			part.to = min(part.from+partSize, pieces[i].to)
			count += d.updatePart(part, step, &d.workers[worker])
		}
		changed.Add(count)
	})
	return changed.Load(), nil
}

// updatePart returns how many of the part's served weights the step changed.
func (d *Device) updatePart(p piece, step *kernel.AdamStep, w *workerScratch) int64 {
	master := p.of(device.Master)
	d.kernels.AdamW(master, p.of(device.Gradient), p.of(device.ExpAvg), p.of(device.ExpAvgSq), step)
	m, ok := p.parameter.(*matrix)
	if !ok {
		return roundInto(p.of(device.Served), master)
	}
	w.terms = grown(w.terms, partSize)
	d.kernels.PackPanel(w.terms, master)
	return int64(kernel.Replace(m.data[p.from:p.to], w.terms))
}
