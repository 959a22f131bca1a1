package runner

import (
	"cmp"
	"context"
	"io"
	"slices"

	"treepo/internal/device"
	"treepo/internal/device/parallel"
	"treepo/internal/model"
	"treepo/internal/sys/collective"
)

// Under tensor parallelism rank 0 has the requests, and tells the other ranks' runners what it does.

type verb uint8

const (
	verbEnd verb = iota
	verbStep
	verbSetWeights // the tensors follow, in pieces, and then an empty one
	verbSleep
	verbWake
)

type command struct {
	Verb  verb
	Batch device.Batch

	Alpha                  float64 // of an adapter
	Stabilized             bool
	KeepWeights            bool
	WakeWeights, WakeCache bool
}

// Split has the runner share its forward passes. Call it before anything is loaded.
func (r *Runner) Split(l parallel.Layout) {
	r.layout = l
	r.use(r.device)
}

// use makes a device the runner's.
func (r *Runner) use(d device.Device) {
	r.device, r.sampler = d, d
	if r.layout.Size > 1 {
		r.tensor = parallel.NewTensor(d, r.layout, r.Config.Vocabulary, r.stepRows)
		r.sampler = r.tensor
	}
	if !r.layout.Trained {
		r.device = r.sampler
	}
}

// CacheShare returns the shape of the largest of the ranks' caches.
func (r *Runner) CacheShare() device.CacheShape {
	return parallel.LargestShare(r.Config.CacheShape, max(1, r.layout.Size))
}

// Agree returns the least of the ranks' numbers, once all have one.
func (r *Runner) Agree(own int64) (int64, error) {
	if r.layout.Size <= 1 {
		return own, nil
	}
	all, err := collective.AllGatherValues(r.layout.Patient(), own)
	return slices.Min(append(all, own)), err
}

func (r *Runner) leads() bool { return r.layout.Size > 1 && r.layout.Rank == 0 }

func (r *Runner) announce(c command) error {
	if !r.leads() {
		return nil
	}
	data, err := collective.Encode(c)
	if err == nil {
		_, err = r.layout.BroadcastBytes(data)
	}
	return err
}

// announceStep leaves out how to sample, which is rank 0's alone.
func (r *Runner) announceStep(b *device.Batch) error {
	c := command{Verb: verbStep, Batch: *b}
	c.Batch.SampleRequests = make([]device.SampleRequest, len(b.SampleRequests))
	for i, request := range b.SampleRequests {
		c.Batch.SampleRequests[i] = device.SampleRequest{Row: request.Row, SameRow: request.SameRow}
	}
	return r.announce(c)
}

type broadcaster struct{ collective.Group }

func (b broadcaster) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	_, err := b.BroadcastBytes(p)
	return len(p), err
}

func (r *Runner) announceWeights(staged *model.Staged) error {
	if !r.leads() {
		return nil
	}
	c := command{Verb: verbSetWeights}
	c.Alpha, c.Stabilized = staged.Scaling()
	err := r.announce(c)
	if err == nil {
		err = staged.Write(broadcaster{r.layout.Group})
	}
	if err == nil {
		_, err = r.layout.BroadcastBytes(nil)
	}
	return err
}

type listener struct {
	collective.Group
	rest []byte
}

func (l *listener) Read(p []byte) (n int, err error) {
	if len(l.rest) == 0 {
		l.rest, err = l.BroadcastBytes(nil)
	}
	if len(l.rest) == 0 || err != nil {
		return 0, cmp.Or(err, io.EOF)
	}
	n = copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}

// WithFollowers is for all ranks. It calls work, and has the others follow the steps that rank 0 takes meanwhile.
// A server's rank 0 need not call it: there the others follow until it closes.
func (r *Runner) WithFollowers(ctx context.Context, work func()) (err error) {
	work()
	lease, err := r.Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release(&err)
	if r.leads() {
		return r.announce(command{Verb: verbEnd})
	}
	group := r.layout.Group
	if !r.layout.Trained { // a server waits for its clients
		group = group.Patient()
	}
	for {
		var c command
		data, err := group.BroadcastBytes(nil)
		if err == nil {
			err = collective.Decode(data, &c)
		}
		if err != nil || c.Verb == verbEnd {
			return err
		}
		if err := lease.follow(&c); err != nil {
			return err
		}
	}
}

func (l *Lease) follow(c *command) error {
	r := l.runner
	switch c.Verb {
	case verbSleep:
		return l.Sleep(c.KeepWeights)
	case verbWake:
		return l.Wake(c.WakeWeights, c.WakeCache)
	case verbSetWeights:
		staged, kept := model.NewStaged(r.Config), false
		err := staged.Receive(&listener{Group: r.layout.Group})
		if err == nil {
			err = staged.Check(c.Alpha, c.Stabilized)
		}
		if err == nil {
			_, kept, err = l.SetWeights(staged, 0)
		}
		if !kept {
			staged.Close()
		}
		return err
	}
	r.Submit(&c.Batch)
	_, err := r.Wait()
	return err
}
