package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"treepo/internal/model/safetensors"
	"treepo/sampling"
)

// UpdateInfo lists the tensors that the trainer is about to broadcast.
type UpdateInfo struct {
	Names      []string `json:"names" help:"the tensors' names, as save_pretrained gives them; if names, dtype_names and shapes are all absent, those of src's last update are used"`
	DTypeNames []string `json:"dtype_names" help:"each tensor's type: bfloat16, float16 or float32"`
	Shapes     [][]int  `json:"shapes" help:"each tensor's shape"`
	Source     int      `json:"src" help:"the rank of the trainer that broadcasts the tensors"`
	Packing
	IsCheckpointFormat *bool `json:"is_checkpoint_format" help:"true or absent, as the tensors must be in the format of a Hugging Face checkpoint"`
}

const (
	defaultBufferBytes = 1 << 30
	mostBroadcasts     = 1 << 20
)

// A plan is how an update arrives.
type plan struct {
	header     []byte // of its safetensors stream
	broadcasts []broadcast
	check      cutCheck // nil if the layout is known, or makes no difference
}

func (u UpdateInfo) tensors() ([]safetensors.Tensor, error) {
	switch {
	case len(u.Names) != len(u.DTypeNames) || len(u.Names) != len(u.Shapes):
		return nil, fmt.Errorf("has %d names, %d dtype_names and %d shapes; give each tensor all three",
			len(u.Names), len(u.DTypeNames), len(u.Shapes))
	case len(u.Names) == 0:
		return nil, errors.New("lists no tensor, and no earlier update from its src has; " +
			"give names, dtype_names and shapes")
	case u.IsCheckpointFormat != nil && !*u.IsCheckpointFormat:
		return nil, errors.New("is in a kernel's format; send the tensors that save_pretrained writes")
	}
	tensors := make([]safetensors.Tensor, len(u.Names))
	for i, name := range u.Names {
		dtype := map[string]string{"bfloat16": "BF16", "float16": "F16", "float32": "F32"}[u.DTypeNames[i]]
		if dtype == "" {
			return nil, fmt.Errorf("has %.200s as %.40q; use bfloat16, float16 or float32", name, u.DTypeNames[i])
		}
		tensors[i] = safetensors.Tensor{Name: name, DType: dtype, Shape: u.Shapes[i]}
	}
	return tensors, nil
}

// recall remembers an update's lists of tensors, and reuses them for the same source's updates that list none.
func (r *Receiver) recall(u UpdateInfo) UpdateInfo {
	if len(u.Names)+len(u.DTypeNames)+len(u.Shapes) > 0 {
		r.last[u.Source] = u
	}
	last := r.last[u.Source]
	u.Names, u.DTypeNames, u.Shapes = last.Names, last.DTypeNames, last.Shapes
	return u
}

func (r *Receiver) plan(u UpdateInfo) (p plan, err error) {
	if u.Source < 0 || u.Source >= r.init.RankOffset {
		return p, fmt.Errorf("has src %d; name one of the trainer's ranks, below rank_offset %d",
			u.Source, r.init.RankOffset)
	}
	tensors, err := r.recall(u).tensors()
	if err != nil {
		return p, err
	}
	p.header, err = safetensors.Header(tensors)
	if err != nil {
		return p, fmt.Errorf("is refused: %w", err)
	}
	if !*cmp.Or(u.Packed, r.init.Packed, new(false)) {
		p.broadcasts = cutWhole(tensors, 0)
		return p, nil
	}
	buffer := cmp.Or(u.BufferBytes, r.init.BufferBytes, defaultBufferBytes)
	if least := max(alignment, tensors[len(tensors)-1].Offsets[1]/mostBroadcasts); buffer < least {
		return p, fmt.Errorf("is packed in buffers of %d bytes; raise packed_buffer_size_bytes to %d or more",
			buffer, least)
	}
	layout := r.layout
	if layout == Unknown && u.Packed != nil { // only vLLM below 0.28 says so with each update
		layout = WholeTensors
	}
	p.broadcasts = cutAligned(tensors, buffer)
	switch layout {
	case WholeTensors:
		p.broadcasts = cutWhole(tensors, buffer)
	case Unknown:
		p.check = newCutCheck(r.modelDir, tensors, p.broadcasts, cutWhole(tensors, buffer))
	}
	return p, nil
}

// An unpacker takes the bytes of one broadcast, and passes on all but the padding.
type unpacker struct {
	pieces []piece // those that have not ended
	at     int64
	check  cutCheck
	out    io.Writer
}

func (u *unpacker) Write(data []byte) (int, error) {
	start, end := u.at, u.at+int64(len(data))
	for u.at = end; len(u.pieces) > 0 && u.pieces[0].at < end; u.pieces = u.pieces[1:] {
		p := u.pieces[0]
		part := data[max(p.at, start)-start : min(p.at+p.bytes, end)-start]
		u.check.see(p.tensor, part)
		if _, err := u.out.Write(part); err != nil {
			return 0, err
		}
		if p.at+p.bytes > end {
			break
		}
	}
	return len(data), nil
}

// Receive gives read the update as a safetensors stream. It takes all the broadcasts even if read fails,
// since the trainer waits for that. After an error, what read has taken must not be served.
func (r *Receiver) Receive(ctx context.Context, u UpdateInfo, read func(io.Reader) error) error {
	p, err := r.plan(u)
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
	err = r.stream(ctx, p, u.Source, out)
	out.CloseWithError(err)
	refusal := <-refused
	if err != nil {
		return err
	}
	// Wrong cuts explain any other refusal, such as of a value that is not finite.
	if err := p.check.verdict(); err != nil && (refusal == nil || !errors.Is(err, errUnchecked)) {
		return sampling.Invalid("update_info", "%v", err)
	}
	return refusal
}

func (r *Receiver) stream(ctx context.Context, p plan, source int, out io.Writer) error {
	if _, err := out.Write(p.header); err != nil {
		return err
	}
	for _, b := range p.broadcasts {
		err := r.group.Receive(ctx, source, int(b.bytes), &unpacker{pieces: b.pieces, check: p.check, out: out})
		if err == nil {
			continue
		}
		r.group = nil
		if p.check != nil {
			return fmt.Errorf("%w; %s, and call /init_weight_transfer_engine again", err, nameVersion)
		}
		return fmt.Errorf("%w; call /init_weight_transfer_engine again", err)
	}
	return nil
}
