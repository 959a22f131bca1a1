// Package channels joins goroutines as ranks, for tests.
package channels

import (
	"context"
	"fmt"
	"slices"

	"treepo/internal/sys/collective"
)

// Groups returns each rank's view of a group that exchanges host memory over channels, until ctx ends.
func Groups(ctx context.Context, size int) (all []collective.Group) {
	queues := make([]chan []byte, size*size) // [sender][receiver]
	for i := range queues {
		queues[i] = make(chan []byte, 1<<12)
	}
	for rank := range size {
		all = append(all, collective.NewGroup(rank, size, func(sends, receives []collective.Message, _ bool) error {
			for _, m := range sends {
				queues[rank*size+m.Peer] <- slices.Clone(m.Host)
			}
			for _, m := range receives {
				select {
				case data := <-queues[m.Peer*size+rank]:
					if len(data) != m.Bytes {
						return fmt.Errorf("rank %d sent rank %d %d bytes, not %d", m.Peer, rank, len(data), m.Bytes)
					}
					copy(m.Host, data)
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
			return nil
		}))
	}
	return all
}
