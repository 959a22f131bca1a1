package trainer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"treepo/engine"
	"treepo/internal/data/runfolder"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/collective"
	"treepo/internal/sys/ranks"
	"treepo/internal/train/cluster"
	"treepo/internal/train/report"
	"treepo/trainer/config"
)

// peers are the ranks of a run. Each holds the whole batch and takes every decision, so all make the same calls.
// They differ only in the trees that they grow, in the micro-batches that they compute, and in that rank 0 writes.
type peers struct {
	*cluster.Cluster
	samplers collective.Group // this rank's tensor-parallel group

	// A signal such as Ctrl-C reaches each rank at a different point of its work. So signal is only watched, and
	// cancel ends the run's context at the next gather, where all ranks learn of it together.
	signal context.Context
	cancel context.CancelFunc
}

// joinRanks opens the run's folder, which rank 0 locks, and finds the other ranks there.
func joinRanks(
	ctx context.Context, c *config.Config, o Options, out *report.Console,
) (*peers, *runfolder.Folder, error) {
	launch, err := ranks.Launch{Size: 1}, error(nil)
	if o.group != nil {
		launch = ranks.Launch{Rank: o.group.Rank, Size: 1}
	} else if o.Distributed {
		launch, err = ranks.Find(os.Getenv)
	}
	if err != nil {
		return nil, nil, badinput.Mark(err)
	}
	dir := c.Trainer.DefaultLocalDir
	folder := runfolder.At(dir)
	if launch.Rank == 0 {
		folder, err = runfolder.Open(dir)
	}
	if err != nil {
		return nil, nil, badinput.Errorf("trainer.default_local_dir=%s: %w; choose another folder", dir, err)
	}
	p := &peers{signal: ctx, cancel: func() {}}
	p.Cluster, err = cluster.Join(ctx, launch, c.Trainer.Device, ranks.Options{
		Dir: dir, Same: map[string]string{"config": string(c.Redacted())},
		Timeout: timeout(c), Notef: out.Notef,
	})
	if err != nil {
		return nil, nil, errors.Join(err, folder.Close())
	}
	if o.group != nil {
		p.Cluster = cluster.Of(*o.group, c.Trainer.Device)
	}
	if p.Rank > 0 {
		out.Notices = io.Discard
	}
	p.samplers = p.Split(tensorParallelSize(c, p.Size))
	p.describe(c, out)
	return p, folder, nil
}

func timeout(c *config.Config) time.Duration {
	if given := c.ActorRolloutRef.NCCLTimeout; given > 0 {
		return time.Duration(min(max(given, 1), 1e9) * float64(time.Second))
	}
	return 10 * time.Minute
}

// tensorParallelSize returns the largest divisor of ranks, up to the configured size. It is 1 if no rank samples.
func tensorParallelSize(c *config.Config, ranks int) int {
	rollout := &c.ActorRolloutRef.Rollout
	size := min(max(1, rollout.TensorModelParallelSize), ranks)
	if len(rollout.Replicas) > 0 || c.SFT.Enable {
		return 1
	}
	for ranks%size != 0 {
		size--
	}
	return size
}

func (p *peers) describe(c *config.Config, out *report.Console) {
	if p.Size > 1 {
		out.Notef("%d ranks share the run, %d of them on this machine", p.Size, p.LocalSize)
	}
	if named := c.Ranks(); named > 0 && named != p.Size {
		out.Notef("trainer.nnodes x trainer.n_gpus_per_node is %d, and the number of ranks is %d; "+
			"the result is the same", named, p.Size)
	}
	if asked := c.ActorRolloutRef.Rollout.TensorModelParallelSize; asked > p.samplers.Size {
		out.Notef("actor_rollout_ref.rollout.tensor_model_parallel_size is %d, and this run takes %d; "+
			"the result is the same", asked, p.samplers.Size)
	}
}

// synchronize returns a context that ends on all ranks at the first gather after ctx has ended on any of them.
func (p *peers) synchronize(ctx context.Context) context.Context {
	p.signal = ctx
	if p.Size > 1 {
		ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	return ctx
}

// local returns the context of work that a rank does alone. A signal or a lost rank ends it at once.
func (p *peers) local(ctx context.Context) (context.Context, func()) {
	if p.Size == 1 {
		return ctx, func() {}
	}
	own, cancel := context.WithCancel(ctx)
	stops := []func() bool{context.AfterFunc(p.Context, cancel)}
	if ctx.Done() != nil { // a context that cannot end belongs to a step that must finish
		stops = append(stops, context.AfterFunc(p.signal, cancel))
	}
	return own, func() {
		for _, stop := range stops {
			stop()
		}
		cancel()
	}
}

// An outcome is how a rank's part of some work has ended.
type outcome[T any] struct {
	Value                           T
	Error                           string
	BadInput, Diverged, Interrupted bool
}

// gather is an all-gather of one value from each rank. If any rank has failed, all return the first such error.
func gather[T any](p *peers, g collective.Group, value T, failure error) ([]T, error) {
	own := outcome[T]{Value: value, Interrupted: p.signal.Err() != nil}
	if failure != nil {
		own = outcome[T]{
			Error: failure.Error(), Interrupted: own.Interrupted,
			BadInput: errors.Is(failure, ErrBadInput), Diverged: errors.Is(failure, engine.ErrDiverged),
		}
	}
	reports, err := collective.AllGatherValues(g, own)
	if err != nil {
		return nil, err
	}
	var values []T
	for rank, r := range reports {
		values = append(values, r.Value)
		if r.Interrupted {
			p.cancel()
		}
		switch {
		case err != nil || r.Error == "":
		case rank == g.Rank:
			err = failure
		case r.BadInput:
			err = badinput.Errorf("rank %d: %s", rank, r.Error)
		case r.Diverged:
			err = engine.ErrDiverged
		default:
			err = fmt.Errorf("rank %d: %s", rank, r.Error)
		}
	}
	return values, err
}

// agree is a barrier. If any rank has failed, all return the first such error.
func (p *peers) agree(failure error) error {
	_, err := gather(p, p.Group, 0, failure)
	return err
}

// rank0First runs work on rank 0, with no timeout, and then on the others, which so find what it wrote or downloaded.
func (p *peers) rank0First(work func() error) (err error) {
	for _, turn := range []bool{p.Rank == 0, p.Rank > 0} {
		if turn {
			err = work()
		}
		_, err = gather(p, p.Patient(), 0, err)
		if err != nil {
			return err
		}
	}
	return nil
}

// compare refuses a run whose ranks have read different data or weights. It waits for the slowest rank to load.
func (p *peers) compare(failure error, read map[string]any) error {
	all, err := gather(p, p.Patient(), read, failure)
	for rank := 0; err == nil && rank < len(all); rank++ {
		for _, name := range slices.Sorted(maps.Keys(read)) {
			if fmt.Sprint(all[rank][name]) != fmt.Sprint(all[0][name]) {
				return badinput.Errorf("rank %d has read other %s than rank 0; give all ranks the same files",
					rank, name)
			}
		}
	}
	return err
}
