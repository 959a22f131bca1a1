// Package cluster gives a process its place among the ranks of a run: its device, its threads and its group.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"treepo/internal/device/backend"
	"treepo/internal/device/cuda"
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

	cpuSharers int // the ranks that may run on one of its CPUs, itself included

	Context context.Context // ends when a rank is lost, or after Leave
	// Leave waits for the other ranks to leave too. A cause that is not nil also stops the ranks that still work.
	Leave func(cause error) error
}

// Of returns the cluster of a group that needs no rendezvous, such as [collective.Alone].
func Of(g collective.Group, device string) *Cluster {
	return &Cluster{g, device, g.Size, g.Size, context.Background(), func(error) error { return nil }}
}

// Join finds the other ranks, and connects their devices. ctx bounds only this rendezvous.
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
	masks, err := session.Share(cpuMask())
	if err != nil {
		return nil, errors.Join(err, session.Leave(err))
	}
	transport, device, err := name.Connect(session)
	if err != nil {
		return nil, errors.Join(err, session.Leave(err))
	}
	return &Cluster{
		Group: session.Use(transport), Device: device, LocalSize: session.LocalSize,
		cpuSharers: sharers(l.Rank, session.Nodes, masks), Context: session.Context(), Leave: session.Leave,
	}, nil
}

// sharers counts the ranks on a rank's machine whose CPU masks overlap its own. Launchers such as srun often bind
// each rank to CPUs of its own.
func sharers(rank int, nodes []int, masks [][]byte) (count int) {
	for other, mask := range masks {
		overlaps := len(mask) == 0 || len(masks[rank]) == 0 // an unknown mask may overlap
		for i := range min(len(mask), len(masks[rank])) {
			overlaps = overlaps || mask[i]&masks[rank][i] != 0
		}
		if overlaps && nodes[other] == nodes[rank] {
			count++
		}
	}
	return count
}

// Survey counts the GPUs that ranks on this machine can take. It fails if those ranks could not communicate.
func Survey(device string) (gpus int, err error) {
	name, err := backend.Parse(device)
	if err != nil {
		return 0, fmt.Errorf("the device %w", err)
	}
	return name.GPUs(), name.CheckTransport()
}

// CheckKernels checks the kernels of the first GPU that ranks would take, if they take any.
func CheckKernels(device string) error {
	name, err := backend.Parse(device)
	if err != nil {
		return fmt.Errorf("the device %w", err)
	}
	return name.CheckKernels()
}

// RestartSetting returns an environment variable and its value, and whether restarting the process with it cures err.
func RestartSetting(err error) (name, value string, cures bool) {
	return cuda.KernelsVariable, cuda.ConservativeKernels, errors.Is(err, backend.ErrNeedsRestart)
}

// Threads returns a rank's compute threads. If asked is 0, the ranks that share CPUs divide them equally.
func (c *Cluster) Threads(asked int) int {
	if asked > 0 || c.cpuSharers == 1 {
		return asked
	}
	return max(1, min(runtime.GOMAXPROCS(0), runtime.NumCPU())/c.cpuSharers)
}

// Lost returns the error that names a lost rank, or nil.
func (c *Cluster) Lost() error {
	if err := context.Cause(c.Context); errors.Is(err, ranks.ErrLost) {
		return err
	}
	return nil
}

// TensorParallel sets an engine's options for tensor parallelism over g, unless that is a group of one.
// trained says that each rank also holds the whole weights, for a learner.
func TensorParallel(options runner.Placed, g collective.Group, trained bool) {
	if g.Size > 1 {
		runner.Place(options, parallel.Layout{Group: g, Trained: trained})
	}
}

// Follow makes a tensor-parallel server's rank repeat the steps of rank 0, until rank 0 closes its engine.
func Follow(engine runner.Owner) error { return runner.From(engine).Follow() }
