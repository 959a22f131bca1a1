// Package collective has the collective operations between a run's ranks: all-to-all, all-gather and broadcast. It has
// no all-reduce: receivers add the values themselves, in an order that does not depend on the number of ranks, which
// keeps results bit-identical. The package knows no model and no device.
package collective

import (
	"context"
	"unsafe"
)

// Memory is a run of bytes: the host's, or else a GPU's.
type Memory struct {
	Host    []byte
	Address uintptr // on the GPU
	Bytes   int
}

// OnHost returns the memory of some values, which must hold no pointer.
func OnHost[T any](values []T) Memory {
	var one T
	bytes := len(values) * int(unsafe.Sizeof(one))
	return Memory{Host: unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), bytes), Bytes: bytes}
}

// Values undoes [OnHost].
func Values[T any](m Memory) []T {
	var one T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(m.Host))), m.Bytes/int(unsafe.Sizeof(one)))
}

// Slice returns the part of m that starts at the offset from and is bytes long.
func (m Memory) Slice(from, bytes int) Memory {
	if m.Address != 0 {
		return Memory{Address: m.Address + uintptr(from), Bytes: bytes}
	}
	return Memory{Host: m.Host[from : from+bytes], Bytes: bytes}
}

// A Message is memory to send to another rank, or to fill from it. It is not empty.
type Message struct {
	Peer int
	Memory
}

// A Transport is a rank's connection to the others. One goroutine at a time uses it.
type Transport interface {
	// Exchange is an all-to-all with uneven sizes. It returns once all its messages are sent and received. Messages
	// between two ranks are matched in order, and must have the same size at both ends. Once ctx has ended an exchange,
	// the transport can only be closed.
	Exchange(ctx context.Context, sends, receives []Message) error
	Close() error
}

// A Group is a process group, as one of its ranks sees it. All its ranks must make the same calls in the same order.
type Group struct {
	Rank, Size int

	first    int // among all ranks
	patient  bool
	exchange func(sends, receives []Message, patient bool) error
}

// Alone returns the group of a run with a single rank.
func Alone() Group { return Group{Size: 1} }

// NewGroup returns the group of all ranks. exchange is [Transport.Exchange], with a deadline unless patient is set.
func NewGroup(rank, size int, exchange func(sends, receives []Message, patient bool) error) Group {
	return Group{Rank: rank, Size: size, exchange: exchange}
}

// Split cuts g into groups of size consecutive ranks, and returns this rank's. size must divide g.Size.
func (g Group) Split(size int) Group {
	g.first, g.Rank, g.Size = g.first+g.Rank/size*size, g.Rank%size, size
	return g
}

// Patient returns the same group without a deadline, for a wait of unbounded length. A lost rank still ends the wait.
func (g Group) Patient() Group {
	g.patient = true
	return g
}

// Exchange is [Transport.Exchange] within the group. It passes over empty messages, and may change both lists.
func (g Group) Exchange(sends, receives []Message) error {
	prepare := func(all []Message) []Message {
		kept := all[:0]
		for _, m := range all {
			if m.Bytes > 0 {
				kept = append(kept, Message{g.first + m.Peer, m.Memory})
			}
		}
		return kept
	}
	sends, receives = prepare(sends), prepare(receives)
	if len(sends)+len(receives) == 0 {
		return nil
	}
	return g.exchange(sends, receives, g.patient)
}

// AllGather sends this rank's part to all others, and fills theirs.
func (g Group) AllGather(parts []Memory) error {
	var sends, receives []Message
	for rank, part := range parts {
		if rank != g.Rank {
			sends, receives = append(sends, Message{rank, parts[g.Rank]}), append(receives, Message{rank, part})
		}
	}
	return g.Exchange(sends, receives)
}

// AllGatherBytes is [Group.AllGather] where only a part's rank knows its size.
func (g Group) AllGatherBytes(own []byte) ([][]byte, error) {
	sizes, parts := make([]int64, g.Size), make([]Memory, g.Size)
	sizes[g.Rank] = int64(len(own))
	for rank := range parts {
		parts[rank] = OnHost(sizes[rank:][:1])
	}
	if err := g.AllGather(parts); err != nil {
		return nil, err
	}
	all := make([][]byte, g.Size)
	for rank := range all {
		all[rank] = own
		if rank != g.Rank {
			all[rank] = make([]byte, sizes[rank])
		}
		parts[rank] = OnHost(all[rank])
	}
	return all, g.AllGather(parts)
}

// Broadcast fills the others' memory from rank 0's.
func (g Group) Broadcast(m Memory) error {
	parts := make([]Memory, g.Size)
	parts[0] = m
	return g.AllGather(parts)
}

// BroadcastBytes is [Group.Broadcast] where only rank 0 knows the size.
func (g Group) BroadcastBytes(data []byte) ([]byte, error) {
	size := []int64{int64(len(data))}
	if err := g.Broadcast(OnHost(size)); err != nil {
		return nil, err
	}
	if g.Rank != 0 {
		data = make([]byte, size[0])
	}
	return data, g.Broadcast(OnHost(data))
}
