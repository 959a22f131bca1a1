package engine

import "treepo/internal/text/grammar"

// Constrained decoding. A sequence under a grammar needs a mask before it can draw. The loop makes the quick ones
// itself. A slow one is made on another goroutine while its sequence sits out, so it holds up only its own request.

// masking is a request's state in making grammar masks.
type masking struct {
	cut     int              // how many times the next step's budget is halved, since one slow mask predicts more
	budget  int              // the work that the loop may still spend on its masks in this step
	wanted  []*grammar.State // whose masks were too slow for this step
	running chan error       // gets the result of the goroutine that makes the slow masks; or nil
}

// renewMaskBudget starts a step. While a request's goroutine runs, the loop makes none of its masks.
func (req *request) renewMaskBudget() {
	m := &req.masking
	select {
	case err := <-m.running:
		m.running, m.cut = nil, 5
		req.fail(err)
	default:
	}
	m.budget = 0
	if m.running == nil {
		m.budget, m.cut = grammar.QuickWork>>m.cut, max(0, m.cut-1)
	}
}

// hasMask reports whether a decode can draw in this step. If it cannot, its mask will be made.
func (d *decode) hasMask() bool {
	if d.path.parsed == nil {
		return true
	}
	m := &d.request.masking
	mask, err := d.request.rules.grammar.TryMask(d.path.parsed, &m.budget)
	switch {
	case err != nil:
		d.request.fail(err)
	case mask == nil && m.running == nil:
		m.wanted = append(m.wanted, d.path.parsed)
	}
	return mask != nil
}

// mask returns the ids that the grammar allows next, once [decode.hasMask] has said so. It is nil without a grammar.
func (p *path) mask() []uint32 {
	if p.parsed == nil {
		return nil
	}
	mask, _ := p.parsed.Made()
	return mask
}

// startMasks makes the masks that a request's sequences wait for, and wakes the loop when they are there.
func (e *Engine) startMasks(req *request) {
	m := &req.masking
	if len(m.wanted) == 0 || req.ended() {
		return
	}
	wanted, done := m.wanted, make(chan error, 1)
	m.wanted, m.running = nil, done
	go func() {
		done <- contain(func() error {
			for _, state := range wanted {
				if _, err := req.rules.grammar.Mask(req.ctx, state); err != nil {
					return err
				}
			}
			return nil
		})
		e.wakeLoop()
	}()
}
