package bench

import (
	"math/rand/v2"
	"slices"

	"treepo/internal/model"
	"treepo/internal/train/nano"
	"treepo/sampling"
)

// WriteShape makes dir a model of random weights with the shape of a known one, so that a
// machine can be measured with no download. A wrong name is a [*sampling.FieldError].
func WriteShape(dir, name string) error {
	s, ok := map[string]shape{
		"tiny":         bare(300),
		"qwen2.5-0.5b": {896, 4864, 24, 14, 2, 151936, true},
		"qwen2.5-7b":   {3584, 18944, 28, 28, 4, 152064, false},
	}[name]
	if !ok {
		return sampling.Invalid("shape", "is %q; use tiny, qwen2.5-0.5b or qwen2.5-7b", name)
	}
	return s.write(dir)
}

type shape struct {
	hidden, inner, layers, heads, kvHeads, vocabulary int
	tied                                              bool
}

// bare is a model with next to no arithmetic, so that its time is that of all the rest.
func bare(vocabulary int) shape { return shape{32, 32, 1, 2, 1, vocabulary, true} }

func (s shape) write(dir string) error {
	// Making billions of random numbers would take longer than the benchmark. These repeat, at
	// a prime distance so that no two rows are alike.
	random, noise := rand.New(rand.NewPCG(1, 1)), make([]float32, 1_000_003)
	for i := range noise {
		noise[i] = float32(0.02 * random.NormFloat64())
	}
	var values []float32
	config := map[string]any{
		"architectures": []string{"Qwen2ForCausalLM"}, "model_type": "qwen2", "hidden_size": s.hidden,
		"intermediate_size": s.inner,
		"num_hidden_layers": s.layers, "num_attention_heads": s.heads, "num_key_value_heads": s.kvHeads,
		"vocab_size":          s.vocabulary,
		"tie_word_embeddings": s.tied, "rope_theta": 1e6, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
		"eos_token_id": nano.EOS,
	}
	return nano.Write(dir, config, func(_ int, t model.Tensor) []float32 {
		if len(t.Shape) == 1 {
			return slices.Repeat([]float32{1}, t.Size())
		}
		values = slices.Grow(values[:0], t.Size())[:t.Size()]
		for at := copy(values, noise[random.IntN(len(noise)):]); at < len(values); {
			at += copy(values[at:], noise)
		}
		return values
	}, true)
}
