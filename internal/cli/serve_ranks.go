package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"treepo/engine"
	"treepo/internal/sys/ranks"
	"treepo/internal/train/cluster"
)

const (
	// meetingVariable names the rendezvous folder of a server's tensor-parallel ranks.
	meetingVariable = "TREEPO_RENDEZVOUS"
	stepTimeout     = 10 * time.Minute
)

// superviseServer starts a server's ranks.
func superviseServer(ctx context.Context, o serveOptions) error {
	dir, err := os.MkdirTemp("", "treepo-ranks-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return supervise(ctx, o.TensorParallelSize, o.engine.Device, meetingVariable+"="+dir)
}

// serveAsRank serves on rank 0, while the other ranks follow its steps. Only rank 0 acts on a signal.
func serveAsRank(ctx context.Context, o serveOptions, launch ranks.Launch) (err error) {
	c, err := cluster.Join(ctx, launch, o.engine.Device, ranks.Options{
		Dir: os.Getenv(meetingVariable), Timeout: stepTimeout, Notef: notef,
	})
	if err != nil {
		return err
	}
	defer exitWhenLost(c.Lost)()
	defer func() {
		if c.Lost() != nil {
			err = c.Lost()
		}
		err = errors.Join(err, c.Leave(err))
	}()
	o.engine.Device, o.engine.Threads = c.Device, c.Threads(o.engine.Threads)
	cluster.TensorParallel(&o.engine, c.Group, false)
	if c.Rank == 0 {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(c.Context, stop)()
		return serveHere(ctx, o)
	}
	e, err := engine.Open(c.Context, o.engine)
	if err != nil {
		return err
	}
	return errors.Join(cluster.Follow(e), e.Close())
}
