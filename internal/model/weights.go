package model

import (
	"fmt"
	"iter"

	"treepo/internal/device"
)

// Weights are one set of a model's parameters, on a device.
type Weights struct {
	embedding, head device.Matrix // the same one, if tied
	layers          []layer
	norm            device.Norm

	config     *Config
	parameters []parameter
}

type layer struct {
	attentionNorm, queryNorm, keyNorm, mlpNorm device.Norm
	qkv, out, gateUp, down                     device.Projection
}

// A Tensor is a parameter as a Hugging Face checkpoint has it.
type Tensor struct {
	Name  string
	Shape []int // [outputs, inputs], or [outputs]
}

// Size returns the number of elements.
func (t Tensor) Size() int {
	if len(t.Shape) == 1 {
		return t.Shape[0]
	}
	return t.Shape[0] * t.Shape[1]
}

// A parameter is one matrix or vector on the device: some tensors, one below the other.
type parameter struct {
	tensors []Tensor
	matrix  *device.Matrix
	vector  *device.Vector
}

func (p parameter) handle() device.Parameter {
	if p.matrix != nil {
		return *p.matrix
	}
	return *p.vector
}

// parts yields each tensor, after the number of the parameter's element that it starts at.
func (p parameter) parts() iter.Seq2[int, Tensor] {
	return func(yield func(int, Tensor) bool) {
		first := 0
		for _, t := range p.tensors {
			if !yield(first, t) {
				return
			}
			first += t.Size()
		}
	}
}

func (p parameter) allocate(d device.Device) (err error) {
	outputs := 0
	for _, t := range p.tensors {
		outputs += t.Shape[0]
	}
	if p.matrix != nil {
		*p.matrix, err = d.NewMatrix(outputs, p.tensors[0].Shape[1])
	} else {
		*p.vector, err = d.NewVector(make([]float32, outputs))
	}
	return err
}

// Parameters returns each matrix and vector once: a tied head is the embedding.
func (w *Weights) Parameters() []device.Parameter {
	all := make([]device.Parameter, len(w.parameters))
	for i, p := range w.parameters {
		all[i] = p.handle()
	}
	return all
}

const (
	embeddingName = "model.embed_tokens.weight"
	headName      = "lm_head.weight"
)

// layout returns empty weights, and where each tensor goes in them.
func (c *Config) layout() *Weights {
	w := &Weights{config: c, layers: make([]layer, c.Layers)}
	var all []parameter
	matrix := func(into *device.Matrix, name string) {
		all = append(all, parameter{tensors: []Tensor{{name, []int{c.Vocabulary, c.Hidden}}}, matrix: into})
	}
	norm := func(into *device.Norm, name string, size int) {
		into.Epsilon = c.Epsilon
		all = append(all, parameter{tensors: []Tensor{{name + ".weight", []int{size}}}, vector: &into.Weight})
	}
	type part struct {
		name    string
		outputs int
	}
	projection := func(into *device.Projection, prefix string, inputs int, biased bool, parts ...part) {
		weight, bias := parameter{matrix: &into.Weight}, parameter{vector: &into.Bias}
		for _, p := range parts {
			weight.tensors = append(weight.tensors, Tensor{prefix + p.name + "_proj.weight", []int{p.outputs, inputs}})
			bias.tensors = append(bias.tensors, Tensor{prefix + p.name + "_proj.bias", []int{p.outputs}})
		}
		if all = append(all, weight); biased {
			all = append(all, bias)
		}
	}

	matrix(&w.embedding, embeddingName)
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	for i := range w.layers {
		l, prefix := &w.layers[i], fmt.Sprintf("model.layers.%d.", i)
		attention, mlp := prefix+"self_attn.", prefix+"mlp."
		norm(&l.attentionNorm, prefix+"input_layernorm", c.Hidden)
		projection(&l.qkv, attention, c.Hidden, c.QKVBias, part{"q", queries}, part{"k", keys}, part{"v", keys})
		if c.HeadNorms {
			norm(&l.queryNorm, attention+"q_norm", c.HeadDim)
			norm(&l.keyNorm, attention+"k_norm", c.HeadDim)
		}
		projection(&l.out, attention, queries, c.OutBias, part{"o", c.Hidden})
		norm(&l.mlpNorm, prefix+"post_attention_layernorm", c.Hidden)
		projection(&l.gateUp, mlp, c.Hidden, c.MLPBias, part{"gate", c.Intermediate}, part{"up", c.Intermediate})
		projection(&l.down, mlp, c.Intermediate, c.MLPBias, part{"down", c.Hidden})
	}
	norm(&w.norm, "model.norm", c.Hidden)
	if !c.TiedHead {
		matrix(&w.head, headName)
	}
	w.parameters = all
	return w
}

// Tensors lists the parameters of a checkpoint of this model. A tied head is not among them.
func (c *Config) Tensors() []Tensor {
	var tensors []Tensor
	for _, p := range c.layout().parameters {
		tensors = append(tensors, p.tensors...)
	}
	return tensors
}

// Parameters counts the model's weights.
func (c *Config) Parameters() int64 {
	n := int64(0)
	for _, t := range c.Tensors() {
		n += int64(t.Size())
	}
	return n
}
