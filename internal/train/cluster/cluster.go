// Package cluster gives a process its place among the ranks of a run: its device, its threads and its group.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"treepo/internal/device/backend"
	"treepo/internal/device/parallel"
	"treepo/internal/model/runner"
	"treepo/internal/sys/collective"
	"treepo/internal/sys/ranks"
)

// A Cluster is all ranks, as one of them sees it.
type Cluster struct {
	collective.Group
	Device    string // this rank's
	LocalSize int    // the ranks on its machine

	life  context.Context
	leave func(cause error) error
}

// Of returns the cluster of a group that needs no rendezvous, such as [collective.Alone].
func Of(g collective.Group, device string) *Cluster {
	return &Cluster{g, device, g.Size, context.Background(), func(error) error { return nil }}
}

// Join meets the other ranks, and connects their devices. ctx bounds only the meeting.
func Join(ctx context.Context, l ranks.Launch, device string, o ranks.Options) (*Cluster, error) {
	if l.Size == 1 {
		return Of(collective.Alone(), device), nil
	}
	name, err := backend.Parse(device)
	if err != nil {
		return nil, fmt.Errorf("the device %w", err)
	}
	session, err := ranks.Join(ctx, l, o)
	if err != nil {
		return nil, err
	}
	transport, device, err := name.Connect(session)
	if err != nil {
		return nil, errors.Join(err, session.Leave(err))
	}
	return &Cluster{session.Use(transport), device, session.LocalSize, session.Context(), session.Leave}, nil
}

// Survey returns the GPUs that ranks on this machine can take, and why they could not reach each other, or nil.
func Survey(device string) (gpus int, err error) {
	name, err := backend.Parse(device)
	if err != nil {
		return 0, fmt.Errorf("the device %w", err)
	}
	return name.GPUs(), name.CheckTransport()
}

// Threads returns a rank's compute threads. With 0 asked for, the ranks on a machine share its CPUs.
func (c *Cluster) Threads(asked int) int {
	if asked > 0 || c.LocalSize == 1 {
		return asked
	}
	return max(1, min(runtime.GOMAXPROCS(0), runtime.NumCPU())/c.LocalSize)
}

// Context ends when a rank is lost, or after Leave.
func (c *Cluster) Context() context.Context { return c.life }

// Lost returns the error that names a lost rank, or nil.
func (c *Cluster) Lost() error {
	if err := context.Cause(c.life); errors.Is(err, ranks.ErrLost) {
		return err
	}
	return nil
}

// Leave waits for the other ranks to end too. With a cause, it ends those that would go on.
func (c *Cluster) Leave(cause error) error { return c.leave(cause) }

// TensorParallel returns what has an engine share its forward passes with a group, or nil for a group of one.
func TensorParallel(g collective.Group, trained bool) *parallel.Layout {
	if g.Size == 1 {
		return nil
	}
	return &parallel.Layout{Group: g, Trained: trained}
}

// Follow has a server's rank take the steps of rank 0, until that closes its engine. It takes the engine's Lend.
func Follow(lend func(context.Context, func(*runner.Runner) error) error) error {
	r, err := runner.Of(context.Background(), lend)
	if err != nil {
		return err
	}
	return r.Together(context.Background(), func() {})
}
