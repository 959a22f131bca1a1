package model

import "treepo/internal/device"

// A deltaNet is Gated DeltaNet, Qwen3.5's linear attention. Each value head's output is normed, and gated by silu(z).
type deltaNet struct {
	cacheLayer int

	in, out projection
	weights device.DeltaWeights
	norm    device.Norm
}

const (
	deltaInputBuffer  bufferName = "qkv, z, b, a"
	deltaOutputBuffer bufferName = "delta rule"
	zNormedBuffer     bufferName = "z, normed"
	deltaInnerBuffer  bufferName = "delta rule, normed or gated"
)

func (c *Config) valueWidth() int { return c.Recurrent.ValueHeads * c.Recurrent.ValueDim }

func (b *deltaNet) layOut(w *Weights, prefix string) {
	c, s, prefix := w.config, w.config.Recurrent, prefix+"linear_attn."
	w.addProjection(&b.in, prefix, c.Hidden, false, part{"in_proj_qkv", s.Channels()},
		part{"in_proj_z", c.valueWidth()}, part{"in_proj_b", s.ValueHeads}, part{"in_proj_a", s.ValueHeads})
	w.addVector(&b.weights.Conv, Tensor{prefix + "conv1d.weight", []int{s.Channels(), 1, s.Taps}})
	w.addVector(&b.weights.ALog, Tensor{prefix + "A_log", []int{s.ValueHeads}})
	w.addVector(&b.weights.DtBias, Tensor{prefix + "dt_bias", []int{s.ValueHeads}})
	w.addNorm(&b.norm, prefix+"norm", s.ValueDim)
	b.norm.Offset = 0 // unlike the model's other norms
	w.addProjection(&b.out, prefix, c.valueWidth(), false, part{"out_proj", c.Hidden})
}

func (*deltaNet) buffers(c *Config) []bufferSpec {
	return []bufferSpec{
		{name: zNormedBuffer, columns: 2 * c.valueWidth()},
		{name: deltaInputBuffer, columns: c.Recurrent.Inputs(), kept: true},
		{name: deltaOutputBuffer, columns: c.valueWidth(), kept: true},
		{name: deltaInnerBuffer, columns: c.valueWidth()},
	}
}

func (b *deltaNet) up(m *core, a buffers) {
	m.linear(a[deltaInputBuffer], m.normed, &b.in)
	m.device.DeltaRule(a[deltaOutputBuffer], a[deltaInputBuffer], b.weights, m.cache, m.cacheLayer(b.cacheLayer))
	b.normBesideZ(m, a)
}

func (b *deltaNet) normBesideZ(m *core, a buffers) {
	d, width := m.device, m.config.valueWidth()
	d.HeadNorm(a[deltaInnerBuffer], a[deltaOutputBuffer], b.norm)
	d.Splice(a[zNormedBuffer], a[deltaInputBuffer], span(0, m.config.Recurrent.Channels(), width))
	d.Splice(a[zNormedBuffer], a[deltaInnerBuffer], span(width, 0, width))
}

func (b *deltaNet) down(m *core, a buffers, dst device.Buffer) {
	m.gated(dst, a[deltaInnerBuffer], a[zNormedBuffer], device.SiLU, &b.out)
}

func (b *deltaNet) backward(m *core, a buffers, dOut device.Buffer) {
	d, width, input, inner := m.device, m.config.valueWidth(), a[deltaInputBuffer], a[deltaInnerBuffer]
	b.normBesideZ(m, a)
	m.gatedBackward(inner, a[zNormedBuffer], dOut, device.SiLU, &b.out)
	d.Splice(inner, a[zNormedBuffer], span(0, width, width))
	d.HeadNormBackward(a[deltaOutputBuffer], inner, b.norm)
	d.DeltaRuleBackward(input, a[deltaOutputBuffer], b.weights, m.cache)
	d.Splice(input, a[zNormedBuffer], span(m.config.Recurrent.Channels(), 0, width))
	m.linearBackward(m.normed, input, &b.in)
}

// runRows is the most rows of a run in training.
const runRows = 64

// cutRuns gives a batch of whole trees its runs, and returns the number of states that they use.
// A row follows the one that stored the position before it in its pages.
func cutRuns(b *device.Batch) (states int) {
	type slot struct{ page, index int32 }
	slotOf := func(table, position int32) slot {
		return slot{b.Pages[table+position/device.PageSize], position % device.PageSize}
	}
	storedBy := make(map[slot]int32, len(b.Rows)+len(b.Mirrors))
	for _, m := range b.Mirrors {
		storedBy[slot{m.Page, b.Rows[m.Row].Position % device.PageSize}] = m.Row
	}
	parents, children := make([]int32, len(b.Rows)), make([]int, len(b.Rows))
	for r, row := range b.Rows {
		storedBy[slotOf(row.Table, row.Position)], parents[r] = int32(r), device.None
		if row.Position > 0 {
			parents[r] = storedBy[slotOf(row.Table, row.Position-1)]
			children[parents[r]]++
		}
	}
	b.Runs = b.Runs[:0]
	stateAfter := map[int32]int32{device.None: device.None}
	for first, end := 0, 1; first < len(b.Rows); end++ {
		last := end - 1
		if end < len(b.Rows) && int(parents[end]) == last && children[last] == 1 && end-first < runRows {
			continue
		}
		run := device.Run{
			First: int32(first), Rows: int32(end - first), Kept: int32(end - first),
			Parent: parents[first], From: stateAfter[parents[first]], To: device.None,
		}
		if children[last] > 0 {
			run.To, stateAfter[int32(last)] = int32(states), int32(states)
			states++
		}
		b.Runs, first = append(b.Runs, run), end
	}
	return states
}
