package parallel

import (
	"cmp"
	"math"
	"slices"

	"treepo/internal/device"
	"treepo/internal/sys/collective"
)

// ZeRO is a role's optimizer under ZeRO stage 2. Each rank serves the weights whole, and has its own rows of the
// gradients, the masters and the moments.
//
// A backward pass writes one micro-batch's gradient, a stage at a time, into memory that the stages share.
// [ZeRO.Reduce] adds that to its owners' sums: each element is ((g0 + g1) + g2) + ... over the micro-batches,
// whichever ranks computed them. One rank alone does the same.
//
// As a [device.Device], its Import and Export address the sharded float32 slots by the whole parameters. All ranks must
// call its methods together.
type ZeRO struct {
	device.Device
	group   collective.Group
	stages  [][]*sharded
	byWhole map[device.Parameter]*sharded
	inbox   collective.Memory // what an exchange receives

	chunks      []collective.Memory // of this rank's gradients
	chunkOwners []int               // of all ranks', in the order of the norm's sum
	err         error
}

// A sharded parameter has a shard for each rank that owns some of its rows.
type sharded struct {
	whole         device.Parameter
	rows, columns int
	spans         []span
	shards        []device.Parameter // by rank; only this rank's has float32 slots
}

// NewZeRO trains parameters, given by the stage of the backward pass that completes their gradient.
// That of tied, unless it is nil, grows through all stages.
func NewZeRO(
	d device.Device, g collective.Group, stages [][]device.Parameter, tied device.Parameter, offload bool,
) (*ZeRO, error) {
	z := &ZeRO{Device: d, group: g, stages: make([][]*sharded, len(stages)), byWhole: map[device.Parameter]*sharded{}}
	dealer := partition{loads: make([]int64, g.Size)}
	for i, stage := range stages {
		for _, whole := range stage {
			p := &sharded{whole: whole, shards: make([]device.Parameter, g.Size)}
			p.rows, p.columns = d.Shape(whole)
			z.stages[i], z.byWhole[whole] = append(z.stages[i], p), p
			dealer.chunkSize += p.rows * p.columns
		}
	}
	dealer.chunkSize /= mostChunks
	for _, p := range slices.Concat(z.stages...) {
		if err := z.shard(p, &dealer, offload); err != nil {
			return nil, err
		}
	}
	if err := z.placeGradients(tied); err != nil {
		return nil, err
	}
	return z, z.placeServed()
}

func (z *ZeRO) shard(p *sharded, dealer *partition, offload bool) error {
	p.spans = dealer.deal(p.rows, p.columns)
	z.chunkOwners = append(z.chunkOwners, make([]int, dealer.chunks-len(z.chunkOwners))...)
	step := dealer.chunkRows(p.columns)
	for rank, s := range p.spans {
		if s.rows() > 0 {
			p.shards[rank] = z.NewShard(p.whole, s.rows())
		}
		for i := range ceil(s.rows(), step) {
			z.chunkOwners[s.chunk+i] = rank
		}
	}
	own, rows := p.shards[z.group.Rank], p.spans[z.group.Rank].rows()
	if own == nil {
		return nil
	}
	if err := z.Train(own, offload); err != nil {
		return err
	}
	for from := 0; from < rows; from += step {
		z.chunks = append(z.chunks, z.gradientOf(own, span{from: from, to: min(rows, from+step)}))
	}
	return nil
}

// gradientOf returns some rows of a parameter's gradient.
func (z *ZeRO) gradientOf(p device.Parameter, s span) collective.Memory {
	upTo := func(row int) int {
		if row == 0 {
			return 0
		}
		return z.Slot(z.NewShard(p, row), device.Gradient).Bytes
	}
	return z.Slot(p, device.Gradient).Slice(upTo(s.from), upTo(s.to)-upTo(s.from))
}

func (z *ZeRO) eachShard(stage []*sharded, use func(p *sharded, rank int, shard device.Parameter)) {
	for _, p := range stage {
		for rank, shard := range p.shards {
			if shard != nil {
				use(p, rank, shard)
			}
		}
	}
}

func (z *ZeRO) own(stages ...[]*sharded) (shards []device.Parameter) {
	for _, p := range slices.Concat(stages...) {
		if shard := p.shards[z.group.Rank]; shard != nil {
			shards = append(shards, shard)
		}
	}
	return shards
}

func wholes(stages ...[]*sharded) (all []device.Parameter) {
	for _, p := range slices.Concat(stages...) {
		all = append(all, p.whole)
	}
	return all
}

// exchange lets the device finish first. It keeps the first failure, for Wait.
func (z *ZeRO) exchange(sends, receives []collective.Message) {
	if len(sends)+len(receives) == 0 || z.err != nil {
		return
	}
	_, z.err = z.Device.Wait()
	if z.err == nil {
		z.err = z.group.Exchange(sends, receives)
	}
}

// Wait implements [device.Device].
func (z *ZeRO) Wait() ([]device.SampleResult, error) {
	results, err := z.Device.Wait()
	return results, cmp.Or(z.err, err)
}

// Stages returns the number of stages.
func (z *ZeRO) Stages() int { return len(z.stages) }

// Reduce adds a stage's gradients from ranks 0 to ranks-1 to the sums. The other ranks computed no micro-batch.
func (z *ZeRO) Reduce(stage, ranks int) {
	self, inbox := z.group.Rank, arena{memory: z.inbox}
	var sends, receives []collective.Message
	var terms [][2]collective.Memory // each sum, and what to add to it
	z.eachShard(z.stages[stage], func(p *sharded, owner int, shard device.Parameter) {
		computed := z.gradientOf(p.whole, p.spans[owner])
		if owner != self && self < ranks {
			sends = append(sends, collective.Message{Peer: owner, Memory: computed})
		}
		for rank := 0; owner == self && rank < ranks; rank++ {
			term := computed
			if rank != self {
				term = inbox.take(computed.Bytes)
				receives = append(receives, collective.Message{Peer: rank, Memory: term})
			}
			terms = append(terms, [2]collective.Memory{z.Slot(shard, device.Gradient), term})
		}
	})
	z.exchange(sends, receives)
	for _, t := range terms {
		z.Add(t[0], t[1])
	}
	if self < ranks {
		z.err = cmp.Or(z.err, z.Zero(wholes(z.stages[stage]), device.Gradient))
	}
}

// Reset zeroes a float32 slot.
func (z *ZeRO) Reset(s device.Slot) error {
	all := z.own(z.stages...)
	if s == device.Gradient { // a backward pass may have been cut short
		all = append(all, wholes(z.stages...)...)
	}
	return z.Zero(all, s)
}

// GradientNorm returns the L2 norm of the sums. It adds the chunks' figures in their order.
func (z *ZeRO) GradientNorm() (float64, error) {
	own, err := z.SumSquares(z.chunks)
	if err := cmp.Or(z.err, err); err != nil {
		return 0, err
	}
	all, err := collective.AllGatherValues(z.group, own)
	if err != nil {
		return 0, err
	}
	total := 0.0
	for _, owner := range z.chunkOwners {
		total, all[owner] = total+all[owner][0], all[owner][1:]
	}
	return math.Sqrt(total), nil
}

// Step is [device.Training.AdamW] on each rank's rows, after which all have all the served weights.
func (z *ZeRO) Step(s device.Step) (changed int64, _ error) {
	self := z.group.Rank
	for _, stage := range z.stages {
		var sends, receives []collective.Message
		z.eachShard(stage, func(p *sharded, owner int, shard device.Parameter) {
			served := z.Slot(shard, device.Served)
			if owner != self {
				receives = append(receives, collective.Message{Peer: owner, Memory: served})
				return
			}
			if rows := p.spans[self]; rows.rows() < p.rows {
				z.CopyRows(shard, 0, p.whole, rows.from, rows.rows())
			}
			for rank := range z.group.Size {
				if rank != self {
					sends = append(sends, collective.Message{Peer: rank, Memory: served})
				}
			}
		})
		count, err := z.AdamW(z.own(stage), s)
		changed, z.err = changed+count, cmp.Or(z.err, err)
		z.exchange(sends, receives)
		z.eachShard(stage, func(p *sharded, owner int, shard device.Parameter) {
			if rows := p.spans[owner]; rows.rows() < p.rows {
				z.CopyRows(p.whole, rows.from, shard, 0, rows.rows())
			}
		})
		z.Requantize(wholes(stage))
	}
	if _, err := z.Wait(); err != nil {
		return 0, err
	}
	counts, err := collective.AllGatherValues(z.group, changed)
	changed = 0
	for _, count := range counts {
		changed += count
	}
	return changed, err
}
