package model

import (
	"os"
	"path/filepath"
	"testing"
)

// FuzzConfig reads any config.json. One that is taken must describe a model.
func FuzzConfig(f *testing.F) {
	f.Add([]byte(
		`{"model_type": "qwen3", "vocab_size": 9, "hidden_size": 8, "intermediate_size": 8,
		"num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 4,
		"num_key_value_heads": 1, "eos_token_id": [1],
		"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}}`))
	for name := range families() {
		f.Add([]byte(`{"model_type": "` + name + `", "vocab_size": 9, "hidden_size": 64, "intermediate_size": 8,
			"num_hidden_layers": 4, "num_attention_heads": 8}`))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file []byte) {
		if err := os.WriteFile(filepath.Join(dir, "config.json"), file, 0o666); err != nil {
			t.Fatal(err)
		}
		c, err := ReadConfig(dir, Overrides{})
		if err != nil {
			return
		}
		if c.Parameters() <= 0 || c.Heads%c.KVHeads != 0 || c.ropes[0].turned(c.HeadDim)%2 != 0 {
			t.Errorf("it took %+v", c)
		}
		if _, err := c.exportConfig(dir, "bfloat16"); err != nil {
			t.Error(err)
		}
	})
}
