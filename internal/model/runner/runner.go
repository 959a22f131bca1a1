// Package runner is a model's folder, loaded: what the engine samples from and the
// trainer changes. It knows no request and no loss.
package runner

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/text"
)

// A Policy is a model on a device. The fields from Device on belong to the
// goroutine that owns the device; the rest never change.
type Policy struct {
	Dir        string
	Config     *model.Config
	Tokenizer  *text.Tokenizer
	Vocabulary device.Vocabulary // the ids that both the tokenizer and the head have
	EOS        []int32
	StepRows   int         // the most in a step of the engine
	Trained    atomic.Bool // a trainer holds handles to the device's memory

	Device  device.Device // nil while the engine sleeps
	Weights *model.Weights
	Version int64 // whoever changes the weights raises it

	Cache       device.Cache // the engine's
	CacheSpoilt bool         // whoever writes its memory sets this
}

// Read reads all of a folder but its weights.
func Read(dir string, o model.Overrides) (*Policy, error) {
	config, err := model.ReadConfig(dir, o)
	if err != nil {
		return nil, err
	}
	return ReadTokenizer(dir, config)
}

// ReadTokenizer is Read where the config has been read.
func ReadTokenizer(dir string, config *model.Config) (*Policy, error) {
	tokenizer, err := text.Load(dir)
	if err != nil {
		return nil, err
	}
	if tokenizer.Size() > config.Vocabulary {
		return nil, fmt.Errorf("%s: the tokenizer has %d ids, but vocab_size is %d; use the tokenizer that was saved with the model, or resize its embeddings",
			dir, tokenizer.Size(), config.Vocabulary)
	}
	p := &Policy{Dir: dir, Config: config, Tokenizer: tokenizer, Vocabulary: device.Vocabulary{Size: tokenizer.Size()}}
	for id := range int32(tokenizer.Size()) {
		if !tokenizer.Has(id) {
			p.Vocabulary.Holes = append(p.Vocabulary.Holes, id)
		}
	}
	p.EOS = slices.DeleteFunc(slices.Clone(config.EOS), func(id int32) bool { return !tokenizer.Has(id) })
	if id, ok := tokenizer.EOS(); ok && !slices.Contains(p.EOS, id) {
		p.EOS = append(p.EOS, id)
	}
	return p, nil
}

// Load puts the weights on a device.
func (p *Policy) Load(ctx context.Context, d device.Device) (err error) {
	p.Device = d
	p.Weights, err = model.Load(ctx, d, p.Config, p.Dir)
	return err
}
