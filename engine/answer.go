package engine

import (
	"treepo/internal/text"
	"treepo/internal/text/toolcall"
	"treepo/tree"
)

// AnswerParser returns a parser of the reasoning and the tool calls in the answers to a chat's prompt.
func (e *Engine) AnswerParser(prompt []int32, o text.ParserOptions) toolcall.Parser {
	return e.runner.Tokenizer.AnswerParser(prompt, o)
}

// FeedAnswer gives a parser the next piece of an answer. end is empty while more is to come.
func FeedAnswer(p *toolcall.Parser, piece string, end tree.FinishReason) toolcall.Message {
	if end == "" || end == tree.EOS {
		return p.Feed(piece, end != "")
	}
	return p.Cut(piece)
}
