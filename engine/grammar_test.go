package engine

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"treepo/internal/testing/testmodel"
	"treepo/sampling"
)

// BenchmarkMask times 64 sequences over a vocabulary of 152k: with no mask, and with masks that allow most and half
// of it. The model has Qwen2.5-0.5B's head and two of its 24 layers, so the whole model would hide more.
func BenchmarkMask(b *testing.B) {
	const vocabulary, steps = 151_936, 16
	dir := testmodel.Write(b, testmodel.Spec{Config: map[string]any{
		"vocab_size": vocabulary, "hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14,
		"head_dim": 64, "tie_word_embeddings": true,
	}})
	var tokenizer map[string]any
	path, rng := filepath.Join(dir, "tokenizer.json"), rand.New(rand.NewPCG(1, 1))
	data, _ := os.ReadFile(path)
	_ = json.Unmarshal(data, &tokenizer)
	words := tokenizer["model"].(map[string]any)["vocab"].(map[string]any)
	for id := testmodel.Tokens; id < vocabulary; id++ {
		words[fmt.Sprintf("%c%x", `abcdefghijklmnopqrs"`[rng.IntN(20)], id)] = id
	}
	for i, token := range tokenizer["added_tokens"].([]any) {
		words[token.(map[string]any)["content"].(string)] = testmodel.EndOfText + i
	}
	data, _ = json.Marshal(tokenizer)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		b.Fatal(err)
	}
	e, err := Open(b.Context(), Options{Model: dir, Device: testmodel.Device()})
	if err != nil {
		b.Fatal(err)
	}
	defer e.Close()
	r := GenerateRequest{N: 1, MaxTokens: steps, Sampling: sampling.DefaultParams()}
	r.Sampling.Seed = new(int64)
	for id := range int32(64) {
		r.Prompts = append(r.Prompts, []int32{id})
	}
	for _, c := range []struct {
		name string
		o    *sampling.StructuredOutputs
	}{
		{"free", nil}, {"most", &sampling.StructuredOutputs{Regex: `[^"]*`}},
		{"half", &sampling.StructuredOutputs{Regex: `[a-j0-9]*`}},
	} {
		r.Sampling.StructuredOutputs = c.o
		b.Run(c.name, func(b *testing.B) {
			_, _ = e.Generate(b.Context(), r) // it warms the masks
			for b.Loop() {
				if _, err := e.Generate(b.Context(), r); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*steps), "ms/step")
		})
	}
}
