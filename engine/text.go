package engine

import (
	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/internal/text"
)

// readFolder reads all of a model but its weights. An adapter brings the tokenizer and the chat template that it
// was trained with, if it has them.
func readFolder(dir string, o Options, precision device.Precision) (*runner.Folder, error) {
	config, err := model.ReadConfig(dir, model.Overrides{Positions: o.MaxPositionEmbeddings, Precision: precision})
	if err != nil {
		return nil, err
	}
	adapter := o.LoRAAdapter
	if adapter != "" {
		adapter, _ = model.Find(adapter, model.Actor)
	}
	folder, err := runner.ReadTokenizer(text.FolderOf(dir, adapter), config)
	if err != nil {
		return nil, err
	}
	folder.Dir = dir
	return folder, nil
}

// Encode returns the ids of a text. With addSpecial it adds what the tokenizer puts
// around a text, such as BOS.
func (e *Engine) Encode(s string, addSpecial bool) []int32 {
	return e.runner.Tokenizer.Encode(s, addSpecial)
}

// Decode returns the text of ids. Ids that the tokenizer lacks print nothing.
func (e *Engine) Decode(ids []int32, skipSpecial bool) string {
	return e.runner.Tokenizer.Decode(ids, skipSpecial)
}

// TokenBytes returns the bytes that an id stands for. They need not be whole characters.
func (e *Engine) TokenBytes(id int32) []byte { return e.runner.Tokenizer.TokenBytes(id) }

// HasToken reports whether the tokenizer has an id. No other id is ever sampled.
func (e *Engine) HasToken(id int32) bool { return e.runner.Tokenizer.Has(id) }

// ChatPrompt renders messages, a JSON array of objects, with the model's chat template. For the prompt's ids
// use [Engine.EncodeChat]: [Engine.Encode] would make control tokens of what a user or a tool wrote.
func (e *Engine) ChatPrompt(messages []byte, o ChatOptions) (string, error) {
	return e.runner.Tokenizer.ChatPrompt(messages, text.ChatOptions(o))
}

// EncodeChat returns the ids of [Engine.ChatPrompt]'s text. A control token that is spelt in a user's message
// or a tool's result stays text, unless [Options.TrustControlTokens] is set.
func (e *Engine) EncodeChat(messages []byte, o ChatOptions) ([]int32, error) {
	return e.runner.Tokenizer.EncodeChat(messages, text.ChatOptions(o))
}

// EncodeContinuation returns the ids that go between a sampled turn, whose last id is given, and the next one.
// chat is the messages up to and including that turn, and more those after it, such as the results of tools.
func (e *Engine) EncodeContinuation(last int32, chat, more []byte, o ChatOptions) ([]int32, error) {
	return e.runner.Tokenizer.EncodeContinuation(last, e.runner.EOS, chat, more, text.ChatOptions(o))
}
