package cuda

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// A step is the loaded batch as the kernels read it: see kernels/step.cuh. It holds the places of attention's tasks
// and of the runs, the rows, the sample requests, and then whatever varies in length.
type step struct {
	batch          *device.Batch
	words          []int32
	requestsAt     int
	pagesAt        int
	stale          bool // the GPU lacks some of the words
	staging, onGPU block
	masks          map[*uint32]list // those among the words, by their first
	trees          []int32
	links          []device.Link
}

// These have the layout of the kernels' structs.
type (
	list struct{ at, count int32 }

	row struct {
		token, position, table, partial int32
		mirrors                         list
	}

	request struct {
		uniform, topP                              float64
		scale, depth                               float32
		row, given, topK, greedy                   int32
		mask, allowed, banned, bias, seen          list
		repetition, presence, frequency            float32
		report, top, rank, entropyTopK, sumSquares int32
	}
)

const runsAt, rowsAt = 4, 8

func (s *step) rows() []row { return recast[row](s.words[rowsAt:s.requestsAt]) }

// add appends values to the step, on a boundary of 8 bytes.
func add[T any](s *step, values []T) list {
	if len(values) == 0 {
		return list{}
	}
	if len(s.words)%2 != 0 {
		s.words = append(s.words, 0)
	}
	at := len(s.words)
	s.words, s.stale = append(s.words, recast[int32](values)...), true
	return list{int32(at), int32(len(values))}
}

// Load implements [device.Device].
func (d *Device) Load(b *device.Batch) {
	d.submit(false)
	s := &d.step
	s.batch = b
	s.stale = true
	d.sampleCount = 0
	d.attention.plans = [2]attendPlan{}
	d.back.plans = [2]backPlan{}
	s.requestsAt = rowsAt + len(b.Rows)*sizeOf[row]()/4
	s.pagesAt = s.requestsAt + len(b.SampleRequests)*sizeOf[request]()/4
	s.words = append(append(s.words[:0], make([]int32, s.pagesAt)...), b.Pages...)
	for i, r := range b.Rows {
		s.rows()[i] = row{token: r.Token, position: r.Position, table: int32(s.pagesAt) + r.Table, partial: -1}
	}
	for _, m := range b.Mirrors {
		mirrors := &s.rows()[m.Row].mirrors
		mirrors.count++
		if mirrors.count == 1 {
			mirrors.at = int32(len(s.words))
		}
		s.words = append(s.words, m.Page)
	}
	if len(b.Runs) > 0 {
		s.trees, s.links = b.Trees(s.trees), b.Links(s.links)
		places := []int32{add(s, b.Runs).at, add(s, s.trees).at, add(s, s.links).at}
		copy(s.words[runsAt:], places)
	}
	clear(s.masks)
	var last []int32
	allowed := list{count: -1}
	for i := range b.SampleRequests {
		p := &b.SampleRequests[i]
		// Sample requests often share their list, which may be long.
		if len(p.Allowed) == 0 || len(p.Allowed) != len(last) || &p.Allowed[0] != &last[0] {
			allowed, last = add(s, p.Allowed), p.Allowed
			if p.Allowed == nil {
				allowed.count = -1
			}
		}
		encoded := s.encode(p, allowed)
		encoded.mask = s.addMask(p.Mask)
		recast[request](s.words[s.requestsAt:s.pagesAt])[i] = encoded
	}
}

// addMask adds a mask once, however many sample requests share it.
func (s *step) addMask(mask []uint32) list {
	if len(mask) == 0 {
		return list{}
	}
	if s.masks == nil {
		s.masks = map[*uint32]list{}
	}
	if s.masks[&mask[0]].count == 0 {
		s.masks[&mask[0]] = add(s, mask)
	}
	return s.masks[&mask[0]]
}

func (s *step) encode(p *device.SampleRequest, allowed list) request {
	e := request{
		uniform: p.Uniform, topP: p.TopP, scale: p.InverseTemperature(), depth: float32(-math.Log(p.MinP)),
		row: p.Row, given: p.Given, topK: int32(min(p.TopK, math.MaxInt32)),
		allowed: allowed, banned: add(s, p.Banned), bias: add(s, p.Bias), seen: add(s, p.Seen),
		repetition: p.RepetitionPenalty, presence: p.PresencePenalty, frequency: p.FrequencyPenalty,
		report: int32(p.Report), top: int32(p.Top), entropyTopK: int32(min(p.EntropyTopK, math.MaxInt32)),
	}
	e.greedy, e.rank, e.sumSquares = flag(p.Temperature == 0), flag(p.Rank), flag(p.SumSquares)
	return e
}

func flag(on bool) int32 {
	if on {
		return 1
	}
	return 0
}

// inStep returns the address of a word of the step. Adding to the step may move it.
func (d *Device) inStep(at int) driver.Address {
	s := &d.step
	if bytes := 4 * len(s.words); bytes > s.onGPU.bytes {
		d.grow(&s.onGPU, max(bytes, 1<<16))
		s.stale = true
	}
	return s.onGPU.address + driver.Address(4*at)
}

func (d *Device) requestAddress(i int) driver.Address {
	return d.inStep(d.step.requestsAt + i*sizeOf[request]()/4)
}

// uploadStep goes before the launches. Those that are queued use no word that does not fit.
func (d *Device) uploadStep() {
	s := &d.step
	words := s.words[:min(len(s.words), s.onGPU.bytes/4)]
	if !s.stale || len(words) == 0 {
		return
	}
	d.drain() // the last upload may still be reading
	d.replace(&s.staging, 4*len(words))
	if d.err == nil {
		copy(view[int32](s.staging, len(words)), words)
		d.ok(d.gpu.Upload(s.onGPU.address, s.staging.address, 4*len(words)))
		s.stale = false
	}
}
