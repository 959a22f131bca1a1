package model

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"treepo/internal/device"
	"treepo/internal/safetensors"
)

// pieceValues is about how many values are read at a time, so that loading holds no second copy.
const pieceValues = 1 << 17

// Load reads a folder's safetensors onto the device. Every weight is rounded to bf16.
func Load(ctx context.Context, d device.Device, c *Config, dir string) (*Weights, error) {
	checkpoint, err := safetensors.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	defer checkpoint.Close()
	l := &loader{device: d, tensors: checkpoint.Tensors}
	if err := l.check(c); err != nil { // first, as a wrong config may ask for any amount of memory
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	w := c.layout()
	for _, p := range w.parameters {
		if err := p.allocate(d); err != nil {
			return nil, err
		}
	}
	if c.TiedHead {
		w.head = w.embedding
	}
	_, hasScore := l.tensors[scoreName]
	w.headless = c.Scalar && !hasScore
	return w, l.read(ctx, w, device.Served)
}

// Read fills some slots of the weights that learn from a checkpoint of the same model.
func (w *Weights) Read(ctx context.Context, d device.Device, checkpoint *safetensors.Checkpoint, slots ...device.Slot) error {
	l := &loader{device: d, tensors: checkpoint.Tensors}
	check := func() error { return l.check(w.config) }
	if w.lora != nil {
		check = func() error { return l.checkAdapters(w) }
	}
	if err := check(); err != nil {
		return err
	}
	return l.read(ctx, w, slots...)
}

type loader struct {
	device  device.Device
	tensors map[string]safetensors.Tensor
	reader  safetensors.Reader
	piece   []float32
}

// check refuses a checkpoint that lacks a tensor, or has one that the model would not use.
func (l *loader) check(c *Config) error {
	head, hasHead := l.tensors[headName]
	if _, ok := l.tensors[embeddingName]; c.TiedHead && hasHead && !ok {
		l.tensors[embeddingName] = head // a saver may keep either name of a shared tensor
	}
	extra := maps.Clone(l.tensors)
	for _, want := range c.Tensors() {
		got, ok := l.tensors[want.Name]
		switch {
		case !ok && (want.Name == scoreName || want.Name == scoreBiasName):
			continue
		case want.Name == scoreName && len(got.Shape) == 2 && got.Shape[0] != 1:
			return fmt.Errorf("its head has %d labels; use a checkpoint with one", got.Shape[0])
		case !ok:
			return fmt.Errorf("the weights lack %s, which config.json calls for; use the config.json that was saved with them", want.Name)
		case !slices.Equal(got.Shape, want.Shape):
			return fmt.Errorf("%s has shape %v where config.json calls for %v; use the config.json that was saved with the weights", want.Name, got.Shape, want.Shape)
		}
		delete(extra, want.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		if name != headName && !strings.HasSuffix(name, "rotary_emb.inv_freq") {
			return fmt.Errorf("the weights have %s, which this config.json's %s does not use; use the config.json that was saved with them", name, c.Architecture)
		}
	}
	if c.TiedHead && hasHead {
		return l.checkTied(head, l.tensors[embeddingName])
	}
	return nil
}

func (l *loader) checkTied(head, embedding safetensors.Tensor) error {
	differ := fmt.Errorf("%s differs from %s, though config.json ties them; set tie_word_embeddings to false", headName, embeddingName)
	if !slices.Equal(head.Shape, embedding.Shape) {
		return differ
	}
	var other []float32
	return l.eachPiece(embedding, func(first int, values []float32) error {
		other = append(other[:0], values...)
		if err := l.reader.Read(other, head, first); err != nil {
			return err
		}
		if !slices.Equal(values, other) {
			return differ
		}
		return nil
	})
}

// eachPiece reads a tensor some whole rows at a time. A vector is one row.
func (l *loader) eachPiece(t safetensors.Tensor, use func(first int, values []float32) error) error {
	columns := t.Shape[len(t.Shape)-1]
	rows, step := Tensor{Shape: t.Shape}.Size()/columns, max(64, pieceValues/columns&^63)
	for row := 0; row < rows; row += step {
		n := min(step, rows-row) * columns
		l.piece = slices.Grow(l.piece[:0], n)[:n]
		if err := l.reader.Read(l.piece, t, row*columns); err != nil {
			return err
		}
		for _, v := range l.piece {
			if math.Float32bits(v)&0x7fffffff >= 0x7f7f8000 { // rounds to infinity, or is NaN
				return fmt.Errorf("the weight %s holds %v; use a checkpoint from before the training diverged", t.Name, v)
			}
		}
		if err := use(row*columns, l.piece); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) read(ctx context.Context, w *Weights, slots ...device.Slot) error {
	for _, p := range w.learnt() {
		for first, t := range p.parts() {
			if _, ok := l.tensors[t.Name]; !ok { // a part of a scalar head
				continue
			}
			err := l.eachPiece(l.tensors[t.Name], func(start int, values []float32) error {
				for _, slot := range slots {
					l.device.Import(p.handle(), slot, first+start, values)
				}
				return ctx.Err()
			})
			if err != nil {
				return err
			}
		}
	}
	_, err := l.device.Wait()
	return err
}
