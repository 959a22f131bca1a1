package model

import (
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"strings"

	"treepo/internal/device"
)

// Weights are one set of a model's parameters, on a device.
type Weights struct {
	embedding, head device.Matrix // the same one, if tied
	layers          []layer
	norm            device.Norm
	score           device.Projection // a scalar head, in place of the other

	config     *Config
	parameters []parameter
	headless   bool // the checkpoint had no scalar head

	lora     *LoRA
	adapters []parameter
}

// A projection is some of a checkpoint's, side by side.
type projection struct {
	device.Projection
	tensors []Tensor // their weights
	adapter *adapter // or nil
}

func (l *layer) projections() [4]*projection {
	return [...]*projection{&l.qkv, &l.out, &l.gateUp, &l.down}
}

type layer struct {
	attentionNorm, queryNorm, keyNorm, mlpNorm device.Norm
	qkv, out, gateUp, down                     projection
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

// learnt returns the parameters that training changes: with adapters, only theirs.
func (w *Weights) learnt() []parameter {
	if w.lora != nil {
		return w.adapters
	}
	return w.parameters
}

// Parameters returns each matrix and vector that learns, once, and the number of their elements.
func (w *Weights) Parameters() (all []device.Parameter, elements int64) {
	for _, p := range w.learnt() {
		all = append(all, p.handle())
	}
	return all, count(tensorsOf(w.learnt()))
}

// Headless reports whether a scalar head was missing from the checkpoint.
func (w *Weights) Headless() bool { return w.headless }

// Initialize draws what no checkpoint gave, as PyTorch's libraries would: new adapters, or a missing
// scalar head. It writes the served weights and their masters.
func (w *Weights) Initialize(d device.Device, seed int64) {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	for _, p := range w.learnt() {
		for first, t := range p.parts() {
			var bound float64
			switch {
			case w.headless && t.Name == scoreName:
				bound = 0.02 * math.Sqrt(3)
			case w.lora != nil && w.lora.Dir == "" && strings.HasSuffix(t.Name, downSuffix):
				bound = 1 / math.Sqrt(float64(t.Shape[1]))
			default:
				continue
			}
			values := make([]float32, t.Size())
			for i := range values {
				values[i] = float32(bound * (float64(2*random.Float64()) - 1))
			}
			d.Import(p.handle(), device.Served, first, values)
			d.Import(p.handle(), device.Master, first, values)
		}
	}
}

const (
	embeddingName = "model.embed_tokens.weight"
	headName      = "lm_head.weight"
	scoreName     = "score.weight"
	scoreBiasName = "score.bias"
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
	project := func(into *projection, prefix string, inputs int, biased bool, parts ...part) {
		weight, bias := parameter{matrix: &into.Weight}, parameter{vector: &into.Bias}
		for _, p := range parts {
			weight.tensors = append(weight.tensors, Tensor{prefix + p.name + "_proj.weight", []int{p.outputs, inputs}})
			bias.tensors = append(bias.tensors, Tensor{prefix + p.name + "_proj.bias", []int{p.outputs}})
		}
		into.tensors = weight.tensors
		all = append(all, weight)
		if biased {
			all = append(all, bias)
		}
	}

	matrix(&w.embedding, embeddingName)
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	for i := range w.layers {
		l, prefix := &w.layers[i], fmt.Sprintf("model.layers.%d.", i)
		attention, mlp := prefix+"self_attn.", prefix+"mlp."
		norm(&l.attentionNorm, prefix+"input_layernorm", c.Hidden)
		project(&l.qkv, attention, c.Hidden, c.QKVBias, part{"q", queries}, part{"k", keys}, part{"v", keys})
		if c.HeadNorms {
			norm(&l.queryNorm, attention+"q_norm", c.HeadDim)
			norm(&l.keyNorm, attention+"k_norm", c.HeadDim)
		}
		project(&l.out, attention, queries, c.OutBias, part{"o", c.Hidden})
		norm(&l.mlpNorm, prefix+"post_attention_layernorm", c.Hidden)
		project(&l.gateUp, mlp, c.Hidden, c.MLPBias, part{"gate", c.Intermediate}, part{"up", c.Intermediate})
		project(&l.down, mlp, c.Intermediate, c.MLPBias, part{"down", c.Hidden})
	}
	norm(&w.norm, "model.norm", c.Hidden)
	if c.Scalar {
		all = append(all, parameter{tensors: []Tensor{{scoreName, []int{1, c.Hidden}}}, matrix: &w.score.Weight},
			parameter{tensors: []Tensor{{scoreBiasName, []int{1}}}, vector: &w.score.Bias})
	} else if !c.TiedHead {
		matrix(&w.head, headName)
	}
	w.parameters = all
	return w
}

// Tensors lists the parameters of a checkpoint of this model. A tied head is not among them.
func (c *Config) Tensors() []Tensor { return tensorsOf(c.layout().parameters) }

func tensorsOf(parameters []parameter) (tensors []Tensor) {
	for _, p := range parameters {
		tensors = append(tensors, p.tensors...)
	}
	return tensors
}

// Parameters counts the model's weights.
func (c *Config) Parameters() int64 { return count(c.Tensors()) }

func count(tensors []Tensor) (n int64) {
	for _, t := range tensors {
		n += int64(t.Size())
	}
	return n
}
