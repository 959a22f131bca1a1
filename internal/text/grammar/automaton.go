package grammar

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
)

// An automaton runs a program as a DFA, whose states it makes when they are first reached.
type automaton struct {
	program program
	classes [256]uint8 // bytes of one class have the same transitions
	dead    *State

	// The caches, and their size. A state that is dropped from them stays valid.
	states map[string]*State
	stacks map[string]*stack
	unions map[[2]*stack]*stack
	bytes  int

	ids  uint64 // of stacks
	work int    // instructions visited, since the caller last set it to 0
}

const cacheBytes = 32 << 20

// A State is the places in a grammar that a text can have reached. It never changes, so a fork may share it.
type State struct {
	threads []thread // each waits for a byte
	accepts bool

	next []*State // by class; nil where it is not known
	mask []uint32
}

type thread struct {
	pc    int32
	stack *stack
}

// A stack is a set of call stacks that share what they have in common. Were they listed, a
// recursive anyOf would double their number at each level.
type stack struct {
	id   uint64
	tops []thread // by pc: where to return to, and what is below. returnPC with no stack is the bottom
}

func newAutomaton(p program) *automaton {
	a := &automaton{
		program: p, dead: new(State),
		states: map[string]*State{}, stacks: map[string]*stack{}, unions: map[[2]*stack]*stack{},
	}
	var begins [257]bool
	for _, i := range p {
		if i.op == opByte {
			begins[i.lo], begins[int(i.hi)+1] = true, true
		}
	}
	for b := 1; b < len(a.classes); b++ {
		a.classes[b] = a.classes[b-1]
		if begins[b] {
			a.classes[b]++
		}
	}
	return a
}

func (a *automaton) start(pc int32) *State {
	return a.closure([]thread{{pc, a.stackOf([]thread{{pc: returnPC}})}})
}

// step returns the state after a byte, which may be the dead one.
func (a *automaton) step(s *State, b byte) *State {
	if s.next != nil && s.next[a.classes[b]] != nil {
		return s.next[a.classes[b]]
	}
	var moved []thread
	for _, t := range s.threads {
		if i := a.program[t.pc]; i.lo <= b && b <= i.hi {
			moved = append(moved, thread{i.next, t.stack})
		}
	}
	a.work += len(s.threads) / 16
	next := a.closure(moved)
	a.keep(s)
	s.next[a.classes[b]] = next
	return next
}

// keep puts a state in the cache, from which trim can then free what is noted on it.
func (a *automaton) keep(s *State) {
	if s.next != nil {
		return
	}
	key := s.key()
	for a.states[key] != nil { // an equal state has been made since s was dropped
		key += "'"
	}
	s.next = make([]*State, int(a.classes[255])+1)
	a.states[key] = s
	a.bytes += 8*len(s.next) + 3*len(key) + 128
}

// trim empties the caches if they are full.
func (a *automaton) trim() {
	if a.bytes < cacheBytes {
		return
	}
	for _, s := range a.states {
		s.next, s.mask = nil, nil
	}
	clear(a.states)
	clear(a.stacks)
	clear(a.unions)
	a.bytes = 0
}

// closure follows all that takes no byte.
func (a *automaton) closure(todo []thread) *State {
	s, reached := new(State), map[int32]*stack{}
	for len(todo) > 0 && a.work < maxWork {
		a.work++
		t := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		i := a.program[t.pc]
		switch {
		case t.stack == nil:
			s.accepts = true
			continue
		case i.op == opReturn:
			todo = append(todo, t.stack.tops...)
			continue
		}
		before := reached[t.pc]
		all := a.union(before, t.stack)
		reached[t.pc] = all
		switch {
		case all == before:
		case i.op == opSplit:
			todo = append(todo, thread{i.next, all}, thread{i.alt, all})
		case i.op == opCall && i.next == returnPC:
			todo = append(todo, thread{i.alt, all})
		case i.op == opCall:
			todo = append(todo, thread{i.alt, a.stackOf([]thread{{i.next, all}})})
		}
	}
	for _, pc := range slices.Sorted(maps.Keys(reached)) {
		if a.program[pc].op == opByte {
			s.threads = append(s.threads, thread{pc, reached[pc]})
		}
	}
	if len(s.threads) == 0 && !s.accepts {
		return a.dead
	}
	if known := a.states[s.key()]; known != nil {
		return known
	}
	a.keep(s)
	return s
}

func (s *State) key() string {
	if s.accepts {
		return "+" + keyOf(s.threads)
	}
	return "-" + keyOf(s.threads)
}

func keyOf(threads []thread) string {
	key := binary.AppendUvarint(nil, uint64(len(threads)))
	for _, t := range threads {
		key = binary.AppendUvarint(key, uint64(t.pc))
		if t.stack != nil {
			key = binary.AppendUvarint(key, t.stack.id)
		}
	}
	return string(key)
}

func (a *automaton) stackOf(tops []thread) *stack {
	key := keyOf(tops)
	if a.stacks[key] == nil {
		a.ids++
		a.stacks[key] = &stack{a.ids, tops}
		a.bytes += 24*len(tops) + 96
	}
	return a.stacks[key]
}

func (a *automaton) union(x, y *stack) *stack {
	if x == nil || x == y {
		return y
	}
	if known := a.unions[[2]*stack{x, y}]; known != nil {
		return known
	}
	all := slices.Concat(x.tops, y.tops)
	slices.SortStableFunc(all, func(s, t thread) int { return cmp.Compare(s.pc, t.pc) })
	var tops []thread
	for _, t := range all {
		if last := len(tops) - 1; last >= 0 && tops[last].pc == t.pc {
			tops[last].stack = a.union(tops[last].stack, t.stack)
		} else {
			tops = append(tops, t)
		}
	}
	both := a.stackOf(tops)
	a.unions[[2]*stack{x, y}] = both
	a.work, a.bytes = a.work+len(all), a.bytes+48
	return both
}
