package runner

import (
	"fmt"
	"slices"

	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/text"
	"treepo/internal/text/grammar"
)

// A Folder is all of a model's folder but its weights. It never changes.
type Folder struct {
	Dir        string
	Config     *model.Config
	Tokenizer  *text.Tokenizer
	Vocabulary device.Vocabulary // the ids that both the tokenizer and the head have
	EOS        []int32
	Grammars   *grammar.Compiler
}

// ReadTokenizer reads the rest of a folder whose config has been read: all but the weights.
func ReadTokenizer(dir string, config *model.Config) (*Folder, error) {
	tokenizer, err := text.LoadFor(dir, config.Vocabulary)
	if err != nil {
		return nil, err
	}
	if tokenizer.Size() > config.Vocabulary {
		return nil, fmt.Errorf("%s: the tokenizer has %d ids, but vocab_size is %d; "+
			"use the tokenizer that was saved with the model, or resize its embeddings",
			dir, tokenizer.Size(), config.Vocabulary)
	}
	f := &Folder{Dir: dir, Config: config, Tokenizer: tokenizer, Vocabulary: device.Vocabulary{Size: tokenizer.Size()}}
	for id := range int32(tokenizer.Size()) {
		if !tokenizer.Has(id) {
			f.Vocabulary.Holes = append(f.Vocabulary.Holes, id)
		}
	}
	f.EOS = slices.DeleteFunc(slices.Clone(config.EOS), func(id int32) bool { return !tokenizer.Has(id) })
	if id, ok := tokenizer.EOS(); ok && !slices.Contains(f.EOS, id) {
		f.EOS = append(f.EOS, id)
	}
	f.Grammars = grammar.NewCompiler(tokenizer, f.EOS)
	return f, nil
}
