package model

import (
	"fmt"
	"strings"

	"treepo/internal/device"
)

// A backward pass has stages: the head and the last norm, each layer from the last, and the embedding.
// A parameter's gradient is written in one stage alone, except that of an embedding which is also the head.

func (c *Config) stageOf(p parameter) int {
	name, layer := p.tensors[0].Name, 0
	if _, rest, inLayer := strings.Cut(name, ".layers."); inLayer {
		_, _ = fmt.Sscanf(rest, "%d", &layer) // the name is one of ours
		return c.Layers - layer
	}
	if name == embeddingName {
		return c.Layers + 1
	}
	return 0
}

func (c *Config) isTied(p parameter) bool {
	return c.TiedHead && !c.Scalar && p.tensors[0].Name == embeddingName
}

// Stages returns the trainable parameters by the stage that completes their gradient, and the tied embedding or nil.
func (w *Weights) Stages() (stages [][]device.Parameter, tied device.Parameter) {
	stages = make([][]device.Parameter, w.config.Layers+2)
	for _, p := range w.learnt() {
		stage := w.config.stageOf(p)
		stages[stage] = append(stages[stage], p.handle())
		if w.config.isTied(p) {
			tied = p.handle()
		}
	}
	return stages, tied
}

// StageSizes returns the number of weights in the largest stage, and the most whose gradients are in use at one time.
func (c *Config) StageSizes() (largest, atOnce int64) {
	sizes, tied := make([]int64, c.Layers+2), int64(0)
	for _, p := range c.layout().parameters {
		if c.isTied(p) {
			tied = count(p.tensors)
			continue
		}
		sizes[c.stageOf(p)] += count(p.tensors)
		largest = max(largest, sizes[c.stageOf(p)])
	}
	return max(largest, tied), largest + tied
}
