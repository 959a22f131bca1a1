package cpu

import "treepo/internal/device"

// Score implements [device.Training]. It is the sampler's own code, on a slice of the sample requests.
func (d *Device) Score(hidden device.Buffer, head device.Matrix, v device.Vocabulary, from, to int) {
	op, src, picked := &d.sample, hidden.(*buffer), &d.back.picked
	op.begin(d.batch.SampleRequests[from:to])
	op.first = 0
	picked.resize(to-from, src.columns)
	gather(picked, src, op.requests)
	op.hidden = *picked
	d.sampleRows(head.(*matrix), v)
}

// ScoreBackward implements [device.Training].
func (d *Device) ScoreBackward(dHidden device.Buffer, lossGrads []device.LossGrad) {
	op := &d.sample
	d.inGroups(len(lossGrads), 1, func(r, worker int) {
		op.logitsBackward(r, &op.samplers[worker].tempered, lossGrads[r])
	})
	d.projectBackward(&op.hidden, &op.logits, op.head)
	for i := range op.requests {
		copy(dHidden.(*buffer).row(int(op.requests[i].Row)), op.hidden.row(i))
	}
}

// logitsBackward replaces a row of logits z by its gradient. With s the inverse of the
// temperature and H the entropy, the log-prob's is s ([j is the token] - p(j)) and the
// entropy's is -s p(j) (ln p(j) + H). ln p(j) + H is linear in z(j).
func (op *sampleOp) logitsBackward(row int, m *softmax, lossGrad device.LossGrad) {
	logits, request := op.logits.padded(row), &op.requests[row]
	m.set(op.kernels, logits, request.InverseTemperature())
	op.mask(logits, request.Mask, 0) // their weights are 0, and 0 times infinity is not
	s := float64(m.scale)
	offset := float64(float64(m.top)*s) + m.moment/m.total // s z(j) less this is ln p(j) + H
	a := -s * s * lossGrad.Entropy / m.total
	b := s * (float64(lossGrad.Entropy*offset) - lossGrad.Logprob) / m.total
	op.kernels.Slope(logits, m.weights, logits, float32(a), float32(b))
	logits[request.Given] += float32(s * lossGrad.Logprob)
}
