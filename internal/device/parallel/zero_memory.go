package parallel

import (
	"treepo/internal/device"
	"treepo/internal/sys/collective"
)

// An arena hands out memory from its start. Without memory it only counts.
type arena struct {
	memory     collective.Memory
	used, most int
}

func (l *arena) take(bytes int) (m collective.Memory) {
	const alignment = 256
	if l.memory.Bytes > 0 {
		m = l.memory.Slice(l.used, bytes)
	}
	l.used += ceil(bytes, alignment) * alignment
	l.most = max(l.most, l.used)
	return m
}

// allocate calls place twice: to learn how much memory it takes, and with that memory.
func (z *ZeRO) allocate(place func(*arena)) (memory collective.Memory, err error) {
	var counted arena
	place(&counted)
	if counted.most > 0 {
		memory, err = z.NewMemory(counted.most)
	}
	if err == nil {
		place(&arena{memory: memory})
	}
	return memory, err
}

func (z *ZeRO) placeIn(l *arena, p device.Parameter, s device.Slot) {
	if m := l.take(z.Slot(p, s).Bytes); m.Bytes > 0 {
		z.Place(p, s, m)
	}
}

func (z *ZeRO) placeGradients(tied device.Parameter) error {
	_, err := z.allocate(func(l *arena) {
		if tied != nil {
			z.placeIn(l, tied, device.Gradient)
		}
		start := l.used
		for _, stage := range z.stages {
			l.used = start
			for _, p := range stage {
				if p.whole != tied {
					z.placeIn(l, p.whole, device.Gradient)
				}
			}
		}
	})
	return err
}

// placeServed makes the inbox. During a step, a shard that is not a whole parameter has its served rows there.
func (z *ZeRO) placeServed() (err error) {
	z.inbox, err = z.allocate(func(l *arena) {
		for _, stage := range z.stages {
			l.used = 0
			z.eachShard(stage, func(p *sharded, rank int, shard device.Parameter) {
				if p.spans[rank].rows() == p.rows {
					z.Place(shard, device.Served, z.Slot(p.whole, device.Served))
				} else {
					z.placeIn(l, shard, device.Served)
				}
			})
			l.used = 0
			for _, own := range z.own(stage) {
				for range z.group.Size - 1 {
					l.take(z.Slot(own, device.Gradient).Bytes)
				}
			}
		}
	})
	return err
}
