package grammar

import (
	"fmt"
	"slices"
)

// A program is an automaton over bytes, whose rules call one another. A pc is an index into it.
type program []instruction

type instruction struct {
	op        opcode
	lo, hi    byte
	next, alt int32
}

type opcode uint8

const (
	opFail   opcode = iota
	opByte          // takes a byte from lo to hi, and goes to next
	opSplit         // goes to next and to alt
	opCall          // goes to alt, and from its return to next
	opReturn        // or, outside any rule, accepts
)

// The first two instructions of each program.
const (
	failPC int32 = iota
	returnPC
)

const maxInstructions = 1 << 19

// An expr writes the instructions for a set of texts, which then go to next. It returns their first.
type expr func(next int32) int32

// A builder writes a program. It keeps the first error, and writes nothing after that.
type builder struct {
	program program
	rules   map[string]int32
	parsed  int // instructions of regular expressions, which count against the limit too
	err     error
}

func newBuilder() *builder {
	return &builder{program: program{{op: opFail}, {op: opReturn}}, rules: map[string]int32{}}
}

// fail returns the expr of no text.
func (b *builder) fail(format string, args ...any) expr {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
	return b.anyOf()
}

// hasRoom reports whether instructions more fit in the program. If not, the builder has failed.
func (b *builder) hasRoom(instructions int) bool {
	if len(b.program)+b.parsed+instructions > maxInstructions {
		b.fail("needs over %d states; lower or remove its largest bounds, such as maxLength or a count in a pattern",
			maxInstructions)
	}
	return b.err == nil
}

func (b *builder) emit(i instruction) int32 {
	if !b.hasRoom(1) {
		return failPC
	}
	b.program = append(b.program, i)
	return int32(len(b.program) - 1)
}

func (b *builder) split(next, alt int32) int32 {
	return b.emit(instruction{op: opSplit, next: next, alt: alt})
}

// forward returns a place that can be referred to before patch says where it leads.
func (b *builder) forward() int32 { return b.split(failPC, failPC) }

func (b *builder) patch(forward, to int32) { b.program[forward].next = to }

func (b *builder) byteRange(lo, hi byte) expr {
	return func(next int32) int32 { return b.emit(instruction{op: opByte, lo: lo, hi: hi, next: next}) }
}

func (b *builder) literal(text string) expr {
	return func(next int32) int32 {
		for i := len(text) - 1; i >= 0; i-- {
			next = b.byteRange(text[i], text[i])(next)
		}
		return next
	}
}

func (b *builder) sequence(parts ...expr) expr {
	return func(next int32) int32 {
		for _, part := range slices.Backward(parts) {
			next = part(next)
		}
		return next
	}
}

func (b *builder) anyOf(choices ...expr) expr {
	return func(next int32) int32 {
		first := failPC
		for _, choice := range choices {
			pc := choice(next)
			if first == failPC {
				first = pc
			} else {
				first = b.split(first, pc)
			}
		}
		return first
	}
}

func (b *builder) optional(e expr) expr { return b.anyOf(e, b.sequence()) }

// unbounded is the maximum of a repetition that has no limit.
const unbounded = -1

// repeat writes e once for each count, so a large one should be a rule.
func (b *builder) repeat(e expr, least, most int) expr {
	return func(next int32) int32 {
		if most != unbounded && most < least {
			return failPC
		}
		first := next
		if most == unbounded {
			first = b.forward()
			b.patch(first, b.split(e(first), next))
		}
		for i := least; i < most && b.err == nil; i++ {
			first = b.split(e(first), next)
		}
		for i := 0; i < least && b.err == nil; i++ {
			first = e(first)
		}
		return first
	}
}

// rule writes a body once, however often it is used. One with a name may use itself, after it has taken a byte.
func (b *builder) rule(name string, body func() expr) expr {
	entry, written := b.rules[name]
	if !written {
		entry = b.forward()
		if name != "" {
			b.rules[name] = entry
		}
		if b.err == nil {
			b.patch(entry, body()(returnPC))
		}
	}
	return func(next int32) int32 { return b.emit(instruction{op: opCall, next: next, alt: entry}) }
}

// until is any bytes up to the first marker, and that marker. The marker's first byte must not recur in it.
func (b *builder) until(marker string) expr {
	return func(next int32) int32 {
		matched := make([]int32, len(marker), len(marker)+1)
		for i := range matched {
			matched[i] = b.forward()
		}
		matched = append(matched, next)
		for i := range len(marker) {
			targets := slices.Repeat(matched[:1], 256)
			targets[marker[0]], targets[marker[i]] = matched[1], matched[i+1]
			first := failPC
			for lo, hi := 0, 0; hi < len(targets); hi++ {
				if hi+1 == len(targets) || targets[hi+1] != targets[lo] {
					first = b.split(first, b.byteRange(byte(lo), byte(hi))(targets[lo]))
					lo = hi + 1
				}
			}
			b.patch(matched[i], first)
		}
		return matched[0]
	}
}

// prune fails each instruction from which no text leads to a return. So whatever is begun can be finished.
func (p program) prune() {
	users := make([][]int32, len(p))
	for pc, i := range p {
		users[i.next], users[i.alt] = append(users[i.next], int32(pc)), append(users[i.alt], int32(pc))
	}
	live := make([]bool, len(p))
	live[returnPC] = true
	for queue := []int32{returnPC}; len(queue) > 0; queue = queue[1:] {
		for _, pc := range users[queue[0]] {
			if i := p[pc]; !live[pc] && i.op != opFail && (i.op != opCall || live[i.next] && live[i.alt]) {
				live[pc] = true
				queue = append(queue, pc)
			}
		}
	}
	for pc := range p {
		if !live[pc] {
			p[pc].op = opFail
		}
	}
}
