// Package nano makes a model and a task that are small enough to learn in minutes
// on a CPU, with no download: an untrained Llama, and short tasks with
// worked solutions. Its caller does the training.
package nano

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"treepo/internal/model"
	"treepo/internal/model/safetensors"
	"treepo/sampling"
)

// A token's id is its byte. EOS, and a task's own words, take the places of bytes that UTF-8 never uses.
const (
	EOS     = 0xff
	eosText = "<|end|>"
)

// WriteModel makes dir a Hugging Face folder with half a million random weights.
func (task Task) WriteModel(dir string, seed int64) error {
	config := map[string]any{
		"architectures": []string{"LlamaForCausalLM"}, "model_type": "llama", "vocab_size": 256, "hidden_size": 128,
		"intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 4,
		"max_position_embeddings": 256, "rope_theta": 10000.0, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
		"bos_token_id": nil, "eos_token_id": EOS,
	}
	return task.Write(dir, config,
		func(i int, t model.Tensor) []float32 { return initial(t, sampling.RootKey(seed, nil).Child(i)) }, false)
}

// Write makes dir a Hugging Face folder of any config, with weights in bf16 or float32. Its tokenizer has a token
// for each byte, and fills the rest of vocab_size with tokens that no text encodes to.
func (task Task) Write(
	dir string, settings map[string]any, values func(i int, t model.Tensor) []float32, bf16 bool,
) error {
	const plainTemplate = "{% for message in messages %}{{ message.content }}{% endfor %}"
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for name, content := range map[string]map[string]any{
		"config.json":    settings,
		"tokenizer.json": tokenizer(settings["vocab_size"].(int), task.words),
		"tokenizer_config.json": {
			"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": eosText, "pad_token": eosText,
			"chat_template": cmp.Or(task.template, plainTemplate),
		},
	} {
		text, err := json.MarshalIndent(content, "", "  ")
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o666); err != nil {
			return err
		}
	}
	config, err := model.ReadConfig(dir, model.Overrides{})
	if err != nil {
		return err
	}
	var entries []safetensors.Entry
	for i, t := range config.Tensors() {
		entries = append(entries, safetensors.Entry{
			Name: t.Name, Shape: t.Shape, BF16: bf16, Values: func() []float32 { return values(i, t) },
		})
	}
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		return err
	}
	return errors.Join(safetensors.Write(file, entries), file.Close())
}

// initial returns ones for a norm, and for a matrix uniform noise with Llama's standard deviation of 0.02.
func initial(t model.Tensor, key sampling.Key) []float32 {
	values := make([]float32, t.Size())
	for i := range values {
		values[i] = 1
		if len(t.Shape) == 2 {
			values[i] = float32((key.Uniform(i) - 0.5) * 0.07)
		}
	}
	return values
}

func tokenizer(size int, words []string) map[string]any {
	vocab := map[string]int{}
	var added []map[string]any
	for i, word := range append([]string{eosText}, words...) {
		vocab[word] = EOS - i
		added = append(added, map[string]any{
			"id": EOS - i, "content": word, "special": i == 0, "normalized": false, "single_word": false,
			"lstrip": false, "rstrip": false,
		})
	}
	standIn := 'Ā' // byte-level BPE spells the bytes that cannot be seen with the letters from here on
	for b := range rune(EOS - len(words)) {
		spelling := b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			spelling = standIn
			standIn++
		}
		vocab[string(spelling)] = int(b)
	}
	for id := EOS + 1; id < size; id++ {
		vocab["w"+strconv.Itoa(id)] = id
	}
	bytes := map[string]any{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	return map[string]any{
		"version": "1.0", "pre_tokenizer": bytes, "decoder": bytes,
		"added_tokens": added,
		"model":        map[string]any{"type": "BPE", "vocab": vocab, "merges": []string{}},
	}
}
