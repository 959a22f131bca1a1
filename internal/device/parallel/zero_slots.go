package parallel

import (
	"treepo/internal/device"
	"treepo/internal/sys/collective"
)

// part is overlap for a rank's shard.
func (p *sharded) part(rank, first int, values []float32) (int, []float32) {
	return overlap(p.spans[rank].from*p.columns, p.spans[rank].to*p.columns, first, values)
}

// overlap takes a tensor's elements from the index first on. It returns those in from..to, and their offset there.
func overlap(from, to, first int, values []float32) (int, []float32) {
	start, end := max(from, first), min(to, first+len(values))
	if start >= end {
		return 0, nil
	}
	return start - from, values[start-first : end-first]
}

// Import implements [device.Device]. Each rank is given all the values, and keeps its own.
func (z *ZeRO) Import(whole device.Parameter, s device.Slot, first int, values []float32) {
	if s == device.Served {
		z.Device.Import(whole, s, first, values)
		return
	}
	p := z.byWhole[whole]
	if at, own := p.part(z.group.Rank, first, values); own != nil {
		z.Device.Import(p.shards[z.group.Rank], s, at, own)
	}
}

// Export implements [device.Device]. Masters and moments are for saving, so only rank 0 gets them whole.
func (z *ZeRO) Export(whole device.Parameter, s device.Slot, first int, values []float32) {
	if s == device.Served {
		z.Device.Export(whole, s, first, values)
		return
	}
	p, self := z.byWhole[whole], z.group.Rank
	at, own := p.part(self, first, values)
	if own != nil {
		z.Device.Export(p.shards[self], s, at, own)
	}
	var sends, receives []collective.Message
	for rank := range z.group.Size {
		if rank != self && (rank == 0 || s == device.Gradient) {
			sends = append(sends, collective.Message{Peer: rank, Memory: collective.OnHost(own)})
		}
		if rank != self && (self == 0 || s == device.Gradient) {
			_, other := p.part(rank, first, values)
			receives = append(receives, collective.Message{Peer: rank, Memory: collective.OnHost(other)})
		}
	}
	z.exchange(sends, receives)
}
