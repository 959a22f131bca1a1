package kernel

import (
	"fmt"
	"slices"
	"strings"
)

// Available returns the sets that this CPU runs, the fastest first.
func Available() []*Set { return append(accelerated(), portable()) }

// Select returns the named set, or the fastest if the name is empty.
func Select(name string) (*Set, error) {
	var names []string
	for _, s := range Available() {
		if name == "" || strings.EqualFold(name, s.name) {
			return s, nil
		}
		names = append(names, s.name)
	}
	return nil, fmt.Errorf("this CPU has no %q kernels; use one of %s", name, strings.Join(names, ", "))
}

// probe is a full tile's matmul on fixed, irregular values.
type probe struct {
	operand Operand
	panel   Panel
	out     []float32
}

func newProbe(s *Set, rows, terms int) probe {
	p := probe{
		s.Operand(make([]uint32, s.OperandWords(rows, terms)), rows, terms), make(Panel, terms*Block),
		make([]float32, rows*Block),
	}
	state := uint32(1)
	next := func() float32 {
		state = state*1664525 + 1013904223
		return float32(int32(state)>>8) / float32(uint32(1)<<(state>>4&15))
	}
	for i := range p.panel {
		p.panel[i] = Round(next())
	}
	x := make([]float32, terms)
	for row := range rows {
		for i := range x {
			x[i] = next()
		}
		p.operand.Pack(row, x)
	}
	return p
}

func (p probe) run() []float32 {
	p.operand.Multiply(0, p.operand.rows, p.panel, Output{Data: p.out, Stride: Block}, nil)
	return p.out
}

// agree reports whether two sets give the same bits on a tile of each height.
func agree(s, twin *Set) bool {
	for rows := 1; rows <= s.TileRows(); rows++ {
		if !slices.Equal(newProbe(s, rows, 2*Block).run(), newProbe(twin, rows, 2*Block).run()) {
			return false
		}
	}
	return true
}
