package cpu

import "treepo/internal/device"

// Score implements [device.Training]. It is the sampler's own code, on a slice of the picks.
func (d *Device) Score(hidden device.Buffer, head device.Matrix, v device.Vocabulary, from, to int) {
	op, src, picked := &d.sample, hidden.(*buffer), &d.back.picked
	op.picks, op.first, op.draws = d.batch.Picks[from:to], 0, grown(op.draws, to-from)
	picked.resize(to-from, src.columns)
	gather(picked, src, op.picks)
	op.hidden = *picked
	d.drawRows(head.(*matrix), v)
}

// ScoreBack implements [device.Training].
func (d *Device) ScoreBack(dHidden device.Buffer, slopes []device.Slope) {
	op := &d.sample
	d.inGroups(len(slopes), 1, func(r, worker int) { op.logitsBack(r, &op.samplers[worker].tempered, slopes[r]) })
	d.projectBack(&op.hidden, &op.logits, op.head)
	for i := range op.picks {
		copy(dHidden.(*buffer).row(int(op.picks[i].Row)), op.hidden.row(i))
	}
}

// logitsBack replaces a row of logits z by its gradient. With s the inverse of the
// temperature and H the entropy, the log-prob's is s ([j is the token] - p(j)) and the
// entropy's is -s p(j) (ln p(j) + H). ln p(j) + H is linear in z(j).
func (op *sampleOp) logitsBack(row int, m *softmax, slope device.Slope) {
	logits, pick := op.logits.padded(row), &op.picks[row]
	m.set(op.kernels, logits, pick.InverseTemperature())
	op.mask(logits, 0) // their weights are 0, and 0 times infinity is not
	s := float64(m.scale)
	offset := float64(float64(m.top)*s) + m.moment/m.total // s z(j) less this is ln p(j) + H
	a, b := -s*s*slope.Entropy/m.total, s*(float64(slope.Entropy*offset)-slope.Logprob)/m.total
	op.kernels.Slope(logits, m.weights, logits, float32(a), float32(b))
	logits[pick.Given] += float32(s * slope.Logprob)
}
