package model

import (
	"cmp"
	"context"
	"errors"
	"io"

	"treepo/internal/model/safetensors"
)

// A Merger adds an adapter to its model's weights, as PEFT's merge_and_unload does. It holds one tensor at a time.
type Merger struct {
	dir           string
	config        *Config
	lora          *LoRA
	base, adapter *safetensors.Checkpoint

	err error // the first of a tensor
}

// NewMerger opens a model's folder and a PEFT folder, and checks that they fit. Close it.
func NewMerger(dir, adapterDir string) (_ *Merger, err error) {
	m := &Merger{dir: dir}
	m.config, err = ReadConfig(dir, Overrides{})
	if err != nil {
		return nil, err
	}
	m.lora, err = m.config.ReadLoRA(adapterDir)
	if err != nil {
		return nil, err
	}
	m.base, err = m.config.layout().open(dir)
	if err != nil {
		return nil, err
	}
	m.adapter, err = m.config.layoutWith(m.lora).open(m.lora.weightsPath())
	if err != nil {
		m.base.Close()
		return nil, err
	}
	return m, nil
}

// Close closes the files.
func (m *Merger) Close() {
	m.base.Close()
	m.adapter.Close()
}

// Write makes the merged model's folder. In bf16 the weights are dithered, so that a small update survives.
func (m *Merger) Write(ctx context.Context, out string, bf16 bool) error {
	var entries []safetensors.Entry
	for _, t := range m.config.Tensors() {
		entries = append(entries, safetensors.Entry{Name: t.Name, Shape: t.Shape, BF16: bf16, Values: func() []float32 {
			m.err = cmp.Or(m.err, ctx.Err())
			if m.err != nil {
				return nil
			}
			values := m.merged(t)
			if bf16 {
				dither(values, t.Name, 0)
			}
			return values
		}})
	}
	dtype := map[bool]string{true: "bfloat16", false: "float32"}[bf16]
	return m.config.Export(m.dir, m.lora.Dir, out, dtype, func(w io.Writer) error {
		return errors.Join(safetensors.Write(w, entries), m.err)
	})
}

func (m *Merger) read(t safetensors.Tensor) []float32 {
	values := make([]float32, t.Size())
	m.err = errors.Join(m.err, new(safetensors.Reader).Read(values, t, 0))
	return values
}

// merged returns W + scale * B A, with B as [outputs, rank] and A as [rank, inputs].
func (m *Merger) merged(t Tensor) []float32 {
	weights := m.read(m.base.Tensors[t.Name])
	module := peftPrefix + m.config.moduleOf(t)
	down, adapted := m.adapter.Tensors[module+downSuffix]
	if !adapted {
		return weights
	}
	a, b := m.read(down), m.read(m.adapter.Tensors[module+upSuffix])
	rank, delta := m.lora.Rank, make([]float32, t.Shape[1])
	for output := range t.Shape[0] {
		clear(delta)
		for k, factor := range b[output*rank:][:rank] {
			for i, x := range a[k*len(delta):][:len(delta)] {
				delta[i] += float32(factor * x)
			}
		}
		row := weights[output*len(delta):][:len(delta)]
		for i := range row {
			row[i] += float32(m.lora.scale() * delta[i])
		}
	}
	return weights
}
