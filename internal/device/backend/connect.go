package backend

import (
	"errors"
	"fmt"

	"treepo/internal/device/cuda/driver"
	"treepo/internal/device/cuda/nccl"
	"treepo/internal/sys/collective"
	"treepo/internal/sys/collective/mpich"
	"treepo/internal/sys/ranks"
)

// GPUs returns how many GPUs a name can stand for: all the visible ones, from the name's ordinal on.
func (n Name) GPUs() int {
	if !n.gpu {
		return 0
	}
	return max(0, driver.Count()-n.ordinal)
}

// CheckTransport says how to install the library that ranks on this device need, if that is missing.
func (n Name) CheckTransport() (err error) {
	switch {
	case n.GPUs() > 0:
		_, err = nccl.Load()
	case n.gpu && !n.auto:
		_, _, err = n.Preview()
	default:
		_, err = mpich.Load()
	}
	return err
}

// Connect joins a session's ranks by NCCL or MPICH, and returns the name of this rank's device. A machine's ranks take
// its GPUs in order, from the name's ordinal on. If a launcher shows each rank a single GPU, each takes that.
func (n Name) Connect(s *ranks.Session) (t collective.Transport, name string, err error) {
	if err := n.CheckTransport(); err != nil {
		return nil, "", err
	}
	model, ordinal := "the CPU", -1
	if count := n.GPUs(); count > 0 {
		ordinal = n.ordinal + s.LocalRank%count
		gpu, err := driver.Open(ordinal)
		if err != nil {
			return nil, "", err
		}
		defer gpu.Close()
		model = gpu.Name
	}
	models, err := s.Share([]byte(model))
	if err != nil {
		return nil, "", err
	}
	for rank, other := range models {
		if string(other) != string(models[0]) {
			return nil, "", fmt.Errorf("rank 0 has %s and rank %d has %s, whose results differ; use one kind of device",
				models[0], rank, other)
		}
	}
	if ordinal >= 0 {
		t, err = connectGPUs(s, ordinal)
		return t, fmt.Sprint("cuda:", ordinal), err
	}
	library, err := mpich.Load()
	if err == nil {
		err = library.Connect(s.Context(), mpich.Bootstrap{Rank: s.Rank, Nodes: s.Nodes, Share: s.Share})
	}
	return library, "cpu", err
}

func connectGPUs(s *ranks.Session, ordinal int) (collective.Transport, error) {
	library, err := nccl.Load()
	var id nccl.ID
	if err == nil && s.Rank == 0 {
		id, err = library.NewID()
	}
	if err != nil {
		return nil, err
	}
	ids, err := s.Share(id[:])
	if err != nil {
		return nil, err
	}
	c, err := library.Connect(s.Context(), ordinal, nccl.ID(ids[0]), s.Rank, s.Size)
	if err != nil && !errors.Is(err, ranks.ErrLost) && driver.Count() < s.LocalSize {
		err = fmt.Errorf("%w; each rank needs a GPU of its own, and this one sees %d", err, driver.Count())
	}
	return c, err
}
