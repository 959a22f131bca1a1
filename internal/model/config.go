package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"treepo/internal/device"
)

// Config is what config.json and generation_config.json say of a model.
type Config struct {
	Architecture string
	device.CacheShape
	Vocabulary, Hidden, Intermediate int
	Context                          int
	Epsilon                          float32
	TiedHead                         bool
	QKVBias, OutBias, MLPBias        bool
	HeadNorms                        bool // an RMS norm on each query and key head
	EOS                              []int32
	Scalar                           bool // its head gives one number, as a critic's or a reward model's does
	rope                             rope
	positions                        int // that replaced max_position_embeddings, or 0
}

// configFile has the keys of transformers 4 and 5 that bear on the result.
type configFile struct {
	ModelType     string   `json:"model_type"`
	Architectures []string `json:"architectures"`

	Vocabulary   int     `json:"vocab_size"`
	Hidden       int     `json:"hidden_size"`
	Intermediate int     `json:"intermediate_size"`
	Layers       int     `json:"num_hidden_layers"`
	Heads        int     `json:"num_attention_heads"`
	KVHeads      int     `json:"num_key_value_heads"`
	HeadDim      int     `json:"head_dim"`
	Context      int     `json:"max_position_embeddings"`
	Epsilon      float64 `json:"rms_norm_eps"`
	Activation   string  `json:"hidden_act"`
	TiedHead     bool    `json:"tie_word_embeddings"`
	AttnBias     bool    `json:"attention_bias"`
	MLPBias      bool    `json:"mlp_bias"`
	EOS          idList  `json:"eos_token_id"`

	RopeTheta      float64                    `json:"rope_theta"`
	RopeScaling    map[string]json.RawMessage `json:"rope_scaling"`
	RopeParameters map[string]json.RawMessage `json:"rope_parameters"`

	PartialRotary    float64        `json:"partial_rotary_factor"`
	RopeInterleaved  bool           `json:"rope_interleaved"`
	UseSlidingWindow bool           `json:"use_sliding_window"`
	LayerTypes       []string       `json:"layer_types"`
	Causal           bool           `json:"is_causal"`
	Quantization     map[string]any `json:"quantization_config"`
	DualChunk        map[string]any `json:"dual_chunk_attention_config"`
	PerLayer         map[string]any `json:"per_layer_config"`
}

// idList is a list of ids that JSON may give as one number.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(l))
}

// Overrides change how a folder is read.
type Overrides struct {
	Scalar    bool // it is a classifier with one label, or a language model that is to become one
	Positions int  // in place of max_position_embeddings, unless it is 0
}

// ReadConfig reads a model's folder. It refuses what [Model] would run wrongly.
func ReadConfig(dir string, o Overrides) (*Config, error) {
	path := filepath.Join(dir, "config.json")
	var kind struct {
		ModelType string `json:"model_type"`
	}
	if err := readJSON(path, &kind); errors.Is(err, os.ErrNotExist) {
		return nil, noConfig(dir)
	} else if err != nil {
		return nil, err
	}
	if _, ok := familyOf(kind.ModelType); !ok {
		return nil, fmt.Errorf("%s: model_type %q is not supported; use a dense llama, qwen2 or qwen3 model",
			path, kind.ModelType)
	}
	file := configFile{Epsilon: 1e-6, Activation: "silu", RopeTheta: 10000, PartialRotary: 1, Causal: true}
	if err := readJSON(path, &file); err != nil {
		return nil, err
	}
	file.Context = cmp.Or(o.Positions, file.Context)
	for i := 0; o.Scalar && i < len(file.Architectures); i++ {
		file.Architectures[i] = strings.NewReplacer("SequenceClassification", "CausalLM", "TokenClassification",
			"CausalLM").Replace(file.Architectures[i])
	}
	c, err := file.resolve()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.Scalar, c.positions = o.Scalar, o.Positions
	if c.Scalar {
		c.Architecture = strings.Replace(c.Architecture, "CausalLM", "TokenClassification", 1)
	}

	// Of generation_config.json only the EOS ids count. Its sampling defaults would
	// take rollouts off the trainer's policy, unseen.
	var generation struct {
		EOS idList `json:"eos_token_id"`
	}
	if err := readJSON(filepath.Join(dir, "generation_config.json"), &generation); err != nil &&
		!errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if len(generation.EOS) > 0 {
		c.EOS = generation.EOS
	}
	return c, nil
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into)
	if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) && wrong.Field != "" {
		return fmt.Errorf("%s: %s is a JSON %s where %s is needed; correct it",
			path, wrong.Field, wrong.Value, wrong.Type)
	} else if err != nil {
		return fmt.Errorf("%s is not a JSON object in UTF-8 (%w); correct it, or download it again", path, err)
	}
	return nil
}

// A family is what a model_type implies and its config.json does not say.
type family struct {
	architecture     string
	context, headDim int // defaults
	adapt            func(*Config)
}

func familyOf(modelType string) (family, bool) {
	f, ok := map[string]family{
		"llama": {"LlamaForCausalLM", 2048, 0, func(*Config) {}},
		"qwen2": {"Qwen2ForCausalLM", 32768, 0, func(c *Config) {
			c.QKVBias = true
			c.OutBias = false
			c.MLPBias = false
		}},
		"qwen3": {"Qwen3ForCausalLM", 32768, 128, func(c *Config) {
			c.HeadNorms = true
			c.MLPBias = false
		}},
	}[modelType]
	return f, ok
}

func (f *configFile) resolve() (*Config, error) {
	family, _ := familyOf(f.ModelType)
	if err := f.refuseUnsupported(family); err != nil {
		return nil, err
	}
	f.KVHeads, f.Context = cmp.Or(f.KVHeads, f.Heads), cmp.Or(f.Context, family.context)
	f.HeadDim = cmp.Or(f.HeadDim, family.headDim, f.Hidden/max(f.Heads, 1))
	if err := f.checkSizes(); err != nil {
		return nil, err
	}
	c := &Config{
		Architecture: family.architecture,
		CacheShape:   device.CacheShape{Layers: f.Layers, Heads: f.Heads, KVHeads: f.KVHeads, HeadDim: f.HeadDim},
		Vocabulary:   f.Vocabulary, Hidden: f.Hidden, Intermediate: f.Intermediate, Context: f.Context,
		Epsilon: float32(f.Epsilon), TiedHead: f.TiedHead, EOS: f.EOS,
		QKVBias: f.AttnBias, OutBias: f.AttnBias, MLPBias: f.MLPBias,
	}
	family.adapt(c)
	var err error
	c.rope, err = f.readRope()
	if err != nil {
		return nil, err
	}
	if c.rope.kind() == "yarn" {
		// Qwen's recipe for long contexts adds YaRN and leaves max_position_embeddings alone.
		c.Context = max(c.Context, int(min(c.rope.Factor*c.rope.Original, maxSize)))
	}
	return c, nil
}

func (f *configFile) refuseUnsupported(family family) error {
	for _, option := range []struct {
		set        bool
		name, hint string
	}{
		{len(f.Architectures) > 0 && !slices.Contains(f.Architectures, family.architecture),
			fmt.Sprintf("architectures %q", f.Architectures), "use a checkpoint of " + family.architecture},
		{f.Activation != "silu" && f.Activation != "swish", fmt.Sprintf("hidden_act %q", f.Activation), "only silu is"},
		{len(f.Quantization) > 0, "quantization_config", "use the bf16, f16 or f32 checkpoint"},
		{f.UseSlidingWindow, "use_sliding_window", "only full attention is"},
		{slices.ContainsFunc(f.LayerTypes, func(t string) bool { return t != "full_attention" }),
			fmt.Sprintf("layer_types %q", slices.Compact(slices.Sorted(slices.Values(f.LayerTypes)))),
			"only full_attention is"},
		{!f.Causal, "is_causal: false", "only causal attention is"},
		{len(f.DualChunk) > 0, "dual_chunk_attention_config", "only full attention is"},
		{len(f.PerLayer) > 0, "per_layer_config", "all layers must be alike"},
		{f.RopeInterleaved, "rope_interleaved", "only the half-split rotation is"},
	} {
		if option.set {
			return fmt.Errorf("%s is not supported; %s", option.name, option.hint)
		}
	}
	return nil
}

const maxSize = 1 << 24

func (f *configFile) checkSizes() error {
	for _, size := range []struct {
		key         string
		value, most int
	}{
		{"vocab_size", f.Vocabulary, maxSize}, {"hidden_size", f.Hidden, maxSize},
		{"intermediate_size", f.Intermediate, maxSize},
		{"num_hidden_layers", f.Layers, 4096}, {"num_attention_heads", f.Heads, 4096},
		{"num_key_value_heads", f.KVHeads, 4096},
		{"head_dim", f.HeadDim, 4096}, {"max_position_embeddings", f.Context, maxSize},
	} {
		if size.value < 1 || size.value > size.most {
			return fmt.Errorf("%s is %d or missing; it must be from 1 to %d", size.key, size.value, size.most)
		}
	}
	switch {
	case f.Heads%f.KVHeads != 0:
		return fmt.Errorf("num_attention_heads (%d) must be a multiple of num_key_value_heads (%d)", f.Heads, f.KVHeads)
	case f.HeadDim%2 != 0:
		return fmt.Errorf("head_dim is %d; RoPE needs an even one", f.HeadDim)
	case f.Epsilon < 0:
		return fmt.Errorf("rms_norm_eps is %v; it must not be negative", f.Epsilon)
	}
	return nil
}
