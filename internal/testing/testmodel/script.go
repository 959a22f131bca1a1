package testmodel

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A Script is a model that always writes the same answer.
type Script struct {
	// Pieces are the answer's tokens, all different. The model writes the one after the piece that it last saw,
	// the first after any other token, and EOS after the last.
	Pieces   []string
	Special  []string // the pieces that the tokenizer marks as special
	Template string   // empty is that of [Write]
}

// Write returns the folder of the model.
func (s Script) Write(t testing.TB) string {
	t.Helper()
	const width = 48
	// The layers add nothing, so the head sees the last token alone: piece i as dimension i+1, and any other as 0.
	dir := Write(t, Spec{
		Config: map[string]any{"hidden_size": width, "tie_word_embeddings": false},
		Edit: func(name string, values []float32) {
			clear(values)
			switch {
			case strings.HasSuffix(name, "norm.weight"):
				copy(values, slices.Repeat([]float32{1}, len(values)))
			case strings.HasSuffix(name, "embed_tokens.weight"):
				for id := range Tokens + len(s.Pieces) {
					values[id*width+max(0, id-Tokens+1)] = 1
				}
			case name == "lm_head.weight":
				for i := range s.Pieces {
					values[(Tokens+i)*width+i] = 8
				}
				values[TurnEnd*width+len(s.Pieces)] = 8
			}
		},
	})
	file := tokenizer()
	added := file["added_tokens"].([]map[string]any)
	for i, piece := range s.Pieces {
		special := slices.Contains(s.Special, piece)
		added = append(added, map[string]any{"id": Tokens + i, "content": piece, "special": special})
	}
	writeJSON(t, dir, "tokenizer.json", file, map[string]any{"added_tokens": added})
	if s.Template != "" {
		check(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(s.Template), 0o600))
	}
	return dir
}
