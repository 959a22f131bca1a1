// Package channels joins goroutines as ranks, for tests.
package channels

import (
	"context"
	"fmt"
	"slices"

	"treepo/internal/sys/collective"
)

// A Transport is a [collective.Transport] for the host's memory.
type Transport struct {
	rank   int
	queues [][]chan []byte // by sender and receiver
}

// Transports returns each rank's.
func Transports(size int) (all []Transport) {
	queues := make([][]chan []byte, size)
	for from := range queues {
		for range size {
			queues[from] = append(queues[from], make(chan []byte, 1<<12))
		}
		all = append(all, Transport{from, queues})
	}
	return all
}

// Groups returns each rank's view of a group whose exchanges end with ctx.
func Groups(ctx context.Context, size int) (all []collective.Group) {
	for rank, t := range Transports(size) {
		all = append(all, collective.NewGroup(rank, size, func(sends, receives []collective.Message, _ bool) error {
			return t.Exchange(ctx, sends, receives)
		}))
	}
	return all
}

// Exchange implements [collective.Transport].
func (t Transport) Exchange(ctx context.Context, sends, receives []collective.Message) error {
	for _, m := range sends {
		t.queues[t.rank][m.Peer] <- slices.Clone(m.Host)
	}
	for _, m := range receives {
		select {
		case data := <-t.queues[m.Peer][t.rank]:
			if len(data) != m.Bytes {
				return fmt.Errorf("rank %d sent %d bytes, and rank %d expected %d", m.Peer, len(data), t.rank, m.Bytes)
			}
			copy(m.Host, data)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Close implements [collective.Transport].
func (Transport) Close() error { return nil }
