// Package transfer receives weights from an outside trainer over NCCL, as a worker of vLLM does.
// It turns them into a safetensors stream, and knows no engine and no HTTP.
package transfer

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"strconv"

	"treepo/internal/device/cuda/nccl"
	"treepo/internal/model/runner"
	"treepo/sampling"
)

// Packing says how tensors are cut into broadcasts. Older trainers send it with each update.
type Packing struct {
	Packed      *bool `json:"packed" help:"pack several tensors into each broadcast; false broadcasts each tensor alone"`
	BufferBytes int64 `json:"packed_buffer_size_bytes" help:"the size at which the trainer cuts packed tensors into broadcasts; 0 is 1GiB"`
	Buffers     int   `json:"packed_num_buffers" help:"has no effect"`
}

// InitInfo says where the trainer is. Its ranks come first.
type InitInfo struct {
	MasterAddress string `json:"master_address" help:"the host of the trainer's TCPStore"`
	MasterPort    int    `json:"master_port" help:"the port of the trainer's TCPStore"`
	UniqueID      string `json:"nccl_unique_id_b64" help:"NCCL's unique id in base64, in place of master_address and master_port"`
	RankOffset    int    `json:"rank_offset" help:"this server's rank"`
	WorldSize     int    `json:"world_size" help:"the number of ranks in the group: the trainer's and all its servers'"`
	Packing
	UseLoadPlan bool    `json:"use_load_plan" help:"has no effect: it only changes how fast vLLM loads"`
	Metadata    [][]any `json:"metadata" help:"has no effect: it goes with use_load_plan"`
}

// A group is an [nccl.Communicator], or in tests a model of one.
type group interface {
	Receive(ctx context.Context, source, bytes int, to io.Writer) error
	Close() error
}

// A Receiver is this server's end of the trainer's group. One goroutine at a time uses it.
type Receiver struct {
	group    group // nil once it has failed
	init     InitInfo
	layout   Layout
	modelDir string
	last     map[int]UpdateInfo // from each rank of the trainer
}

func (i InitInfo) check() (id nccl.ID, err error) {
	raw, err := base64.StdEncoding.DecodeString(i.UniqueID)
	copy(id[:], raw)
	switch byStore := i.MasterAddress != "" || i.MasterPort != 0; {
	case i.RankOffset < 1 || i.RankOffset >= i.WorldSize || i.WorldSize > 1<<16:
		return id, sampling.Invalid("init_info.rank_offset", "is %d, and world_size %d; "+
			"use 1 or more, below a world_size that counts the trainer", i.RankOffset, i.WorldSize)
	case byStore == (i.UniqueID != ""), byStore && (i.MasterAddress == "" || i.MasterPort < 1 || i.MasterPort > 65535):
		return id, sampling.Invalid("init_info", "does not say where the trainer is; "+
			"give master_address and master_port, or else nccl_unique_id_b64")
	case !byStore && (err != nil || len(raw) != len(id)):
		return id, sampling.Invalid("init_info.nccl_unique_id_b64",
			"is not %d bytes in standard base64; encode NCCL's unique id that way", len(id))
	}
	return id, nil
}

// Join enters the trainer's NCCL group on an engine's GPU. vllmVersion is the trainer's, or "" if that is unknown.
func Join(ctx context.Context, engine runner.Owner, i InitInfo, vllmVersion string) (*Receiver, error) {
	id, err := i.check()
	if err != nil {
		return nil, err
	}
	layout, err := LayoutOf(vllmVersion)
	if err != nil {
		return nil, err
	}
	r := runner.From(engine)
	if r.DeviceID.Kind == "cpu" {
		return nil, sampling.Invalid("init_info", "asks for NCCL, and this server has no GPU; "+
			"send the weights to /v1/weights")
	}
	library, err := nccl.Load()
	if err != nil {
		return nil, err
	}
	if i.UniqueID == "" {
		id, err = fetchID(ctx, net.JoinHostPort(i.MasterAddress, strconv.Itoa(i.MasterPort)))
	}
	if err != nil {
		return nil, sampling.Invalid("init_info.master_address",
			"leads to no trainer (%v); check it and master_port", err)
	}
	group, err := library.Connect(ctx, r.DeviceID.Ordinal, id, i.RankOffset, i.WorldSize)
	if err != nil {
		return nil, err
	}
	if err := group.WarmUp(ctx); err != nil {
		return nil, errors.Join(err, group.Close())
	}
	return &Receiver{group, i, layout, r.Dir, map[int]UpdateInfo{}}, nil
}

// Close leaves the group. The receiver may be nil.
func (r *Receiver) Close() error {
	if !r.Joined() {
		return nil
	}
	group := r.group
	r.group = nil
	return group.Close()
}

// Joined reports whether the receiver, which may be nil, can take an update.
func (r *Receiver) Joined() bool { return r != nil && r.group != nil }
