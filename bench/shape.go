package bench

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"treepo/internal/model"
	"treepo/internal/train/nano"
	"treepo/sampling"
)

// WriteShape makes dir a model of random weights with the shape of a known one, so that a
// machine can be measured with no download. A wrong name is a [*sampling.FieldError].
func WriteShape(dir, name string) error {
	s, ok := map[string]shape{
		"tiny":         bare(300),
		"qwen2.5-0.5b": {896, 4864, 24, 14, 2, 151936, true, nil},
		"qwen2.5-7b":   {3584, 18944, 28, 28, 4, 152064, false, nil},
		"qwen3.5-0.8b": {1024, 3584, 24, 8, 2, 248320, true, map[string]any{
			"architectures": []string{"Qwen3_5ForCausalLM"}, "model_type": "qwen3_5_text", "head_dim": 256,
			"linear_num_key_heads": 16, "linear_num_value_heads": 16, "linear_key_head_dim": 128,
			"linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "full_attention_interval": 4,
			"rope_parameters": map[string]any{
				"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25,
				"mrope_section": []int{11, 11, 10}, "mrope_interleaved": true,
			},
		}},
		// Qwen3-30B-A3B, with half its widths and experts and a quarter of its layers.
		"qwen3-moe-1b": {1024, 3072, 12, 16, 2, 151936, true, map[string]any{
			"architectures": []string{"Qwen3MoeForCausalLM"}, "model_type": "qwen3_moe", "head_dim": 128,
			"num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 384, "norm_topk_prob": true,
		}},
	}[name]
	if !ok {
		return sampling.Invalid("shape", "is %q; use tiny, qwen2.5-0.5b, qwen2.5-7b, qwen3.5-0.8b or qwen3-moe-1b",
			name)
	}
	return s.write(dir)
}

type shape struct {
	hidden, inner, layers, heads, kvHeads, vocabulary int
	tied                                              bool
	family                                            map[string]any // the keys in which it is no Qwen2
}

// bare is a model with next to no arithmetic, so that its time is that of all the rest.
func bare(vocabulary int) shape { return shape{32, 32, 1, 2, 1, vocabulary, true, nil} }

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
	maps.Copy(config, s.family)
	return nano.Task{}.Write(dir, config, func(_ int, t model.Tensor) []float32 {
		if len(t.Shape) == 1 && !strings.HasSuffix(t.Name, "A_log") {
			return slices.Repeat([]float32{1}, t.Size())
		}
		values = slices.Grow(values[:0], t.Size())[:t.Size()]
		for at := copy(values, noise[random.IntN(len(noise)):]); at < len(values); {
			at += copy(values[at:], noise)
		}
		return values
	}, true)
}
