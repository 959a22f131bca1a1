// Package transfer receives weights from an outside trainer over NCCL, as a worker of vLLM does.
// It turns them into a safetensors stream, and knows no engine and no HTTP.
package transfer

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"treepo/internal/device/cuda/nccl"
	"treepo/internal/model/runner"
	"treepo/internal/model/safetensors"
	"treepo/sampling"
)

// Packing says how tensors are cut into broadcasts. Older trainers send it with each update.
type Packing struct {
	Packed      *bool `json:"packed" help:"tensors lie end to end in a broadcast; false gives each its own"`
	BufferBytes int64 `json:"packed_buffer_size_bytes" help:"a broadcast ends with the tensor that takes it past this; 0 is 1GiB"`
	Buffers     int   `json:"packed_num_buffers" help:"has no effect"`
}

// InitInfo says where the trainer is. That is rank 0.
type InitInfo struct {
	MasterAddress string `json:"master_address" help:"of the trainer's TCPStore"`
	MasterPort    int    `json:"master_port" help:"of that store"`
	UniqueID      string `json:"nccl_unique_id_b64" help:"NCCL's id, in place of those two"`
	RankOffset    int    `json:"rank_offset" help:"this server's rank"`
	WorldSize     int    `json:"world_size" help:"the trainer and its servers"`
	Packing
}

// UpdateInfo lists the tensors that the trainer is about to broadcast.
type UpdateInfo struct {
	Names      []string `json:"names" help:"as save_pretrained gives them"`
	DTypeNames []string `json:"dtype_names" help:"bfloat16, float16 or float32"`
	Shapes     [][]int  `json:"shapes" help:"of each"`
	Packing
	IsCheckpointFormat *bool `json:"is_checkpoint_format" help:"must not be false"`
}

// A Receiver is this server's end of the trainer's group. One goroutine at a time uses it.
type Receiver struct {
	group   *nccl.Communicator // nil once it has failed
	packing Packing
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
			"is not %d bytes in standard base64; encode them so", len(id))
	}
	return id, nil
}

// Join enters the trainer's group on an engine's GPU, given its Lend.
func Join(
	ctx context.Context, lend func(context.Context, func(*runner.Runner) error) error, i InitInfo,
) (*Receiver, error) {
	id, err := i.check()
	if err != nil {
		return nil, err
	}
	r, err := runner.Of(ctx, lend)
	if err != nil {
		return nil, err
	}
	if r.DeviceID().Kind == "cpu" {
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
	group, err := library.Connect(ctx, r.DeviceID().Ordinal, id, i.RankOffset, i.WorldSize)
	if err != nil {
		return nil, err
	}
	if err := group.WarmUp(ctx); err != nil {
		return nil, errors.Join(err, group.Close())
	}
	return &Receiver{group, i.Packing}, nil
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

// plan returns the header of the tensors' stream, and the size of each broadcast.
func (u UpdateInfo) plan(otherwise Packing) (header []byte, broadcasts []int64, err error) {
	if len(u.Names) != len(u.DTypeNames) || len(u.Names) != len(u.Shapes) {
		return nil, nil, fmt.Errorf("has %d names, %d dtype_names and %d shapes; give each tensor all three",
			len(u.Names), len(u.DTypeNames), len(u.Shapes))
	}
	if u.IsCheckpointFormat != nil && !*u.IsCheckpointFormat {
		return nil, nil, errors.New("is in a kernel's format; send the tensors that save_pretrained writes")
	}
	tensors := make([]safetensors.Tensor, len(u.Names))
	for i, name := range u.Names {
		dtype := map[string]string{"bfloat16": "BF16", "float16": "F16", "float32": "F32"}[u.DTypeNames[i]]
		if dtype == "" {
			return nil, nil, fmt.Errorf("has %.200s as %.40q; use bfloat16, float16 or float32", name, u.DTypeNames[i])
		}
		tensors[i] = safetensors.Tensor{Name: name, DType: dtype, Shape: u.Shapes[i]}
	}
	header, err = safetensors.Header(tensors)
	if err != nil {
		return nil, nil, fmt.Errorf("is refused: %w", err)
	}
	limit := int64(0)
	if *cmp.Or(u.Packed, otherwise.Packed, new(false)) {
		limit = cmp.Or(u.BufferBytes, otherwise.BufferBytes, 1<<30)
	}
	start := int64(0)
	for i, t := range tensors {
		if end := t.Offsets[1]; end > start && (end-start > limit || i == len(tensors)-1) {
			broadcasts, start = append(broadcasts, end-start), end
		}
	}
	return header, broadcasts, nil
}

// Receive gives read the update as a safetensors stream. It takes all the broadcasts even if read fails,
// since the trainer waits for that.
func (r *Receiver) Receive(ctx context.Context, u UpdateInfo, read func(io.Reader) error) error {
	header, broadcasts, err := u.plan(r.packing)
	if err != nil {
		return sampling.Invalid("update_info", "%v", err)
	}
	in, out := io.Pipe()
	refused := make(chan error)
	go func() {
		err := read(in)
		_, _ = io.Copy(io.Discard, in) // the writer's error is returned below
		refused <- err
	}()
	_, err = out.Write(header)
	for i := 0; err == nil && i < len(broadcasts); i++ {
		err = r.group.Receive(ctx, int(broadcasts[i]), out)
		if err != nil {
			r.group, err = nil, fmt.Errorf("%w; call /init_weight_transfer_engine again", err)
		}
	}
	out.CloseWithError(err)
	return cmp.Or(err, <-refused)
}
