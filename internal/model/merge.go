package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"treepo/internal/model/safetensors"
)

// A Merger adds an adapter to its model's weights, as PEFT's merge_and_unload does. It holds one tensor at a time.
type Merger struct {
	dir           string
	config        *Config
	lora          *LoRA
	base, adapter *safetensors.Checkpoint

	err              error   // the first of a tensor
	update, rounding float64 // the squared lengths of the adapter's update, and of what rounding changes in it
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
	m.base, err = safetensors.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	m.base.Tensors, err = m.config.ownTensors(m.base.Tensors)
	if err == nil {
		err = (&loader{tensors: m.base.Tensors}).check(m.config)
	}
	if err == nil {
		m.adapter, err = safetensors.Open(filepath.Join(m.lora.Dir, AdapterWeightsFile))
	}
	if err == nil {
		m.adapter.Tensors, _ = m.config.ownTensors(m.adapter.Tensors) // ReadLoRA has taken them
	}
	if err != nil {
		m.base.Close()
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return m, nil
}

// Close closes the files.
func (m *Merger) Close() {
	m.base.Close()
	m.adapter.Close()
}

// Write makes the merged model's folder. It returns the error of rounding, over the length of the adapter's update.
func (m *Merger) Write(ctx context.Context, out string, bf16 bool) (lost float64, err error) {
	var entries []safetensors.Entry
	for _, t := range m.config.Tensors() {
		entries = append(entries, safetensors.Entry{Name: t.Name, Shape: t.Shape, BF16: bf16, Values: func() []float32 {
			m.err = cmp.Or(m.err, ctx.Err())
			if m.err != nil {
				return nil
			}
			return m.merged(t, bf16)
		}})
	}
	err = m.config.Export(m.dir, out, map[bool]string{true: "bfloat16", false: "float32"}[bf16],
		func(w io.Writer) error {
			return errors.Join(safetensors.Write(w, entries), m.err)
		})
	return math.Sqrt(m.rounding / max(m.update, math.SmallestNonzeroFloat64)), err
}

func (m *Merger) read(t safetensors.Tensor) []float32 {
	values := make([]float32, Tensor{Shape: t.Shape}.Size())
	m.err = errors.Join(m.err, new(safetensors.Reader).Read(values, t, 0))
	return values
}

// merged returns W + scale * B A, with B as [outputs, rank] and A as [rank, inputs].
func (m *Merger) merged(t Tensor, bf16 bool) []float32 {
	round := func(x float32) float32 { return x }
	if bf16 {
		round = nearestBF16
	}
	weights := m.read(m.base.Tensors[t.Name])
	module := peftPrefix + m.config.moduleOf(t)
	down, adapted := m.adapter.Tensors[module+downSuffix]
	if !adapted {
		for i, w := range weights {
			weights[i] = round(w)
		}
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
		for i, w := range row {
			update := float32(m.lora.scale() * delta[i])
			row[i] = round(w + update)
			miss := float64(row[i] - round(w) - update)
			m.update, m.rounding = m.update+float64(update)*float64(update), m.rounding+miss*miss
		}
	}
	return weights
}

func nearestBF16(x float32) float32 {
	bits := math.Float32bits(x)
	return math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
}
