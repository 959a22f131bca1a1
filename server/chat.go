package server

import (
	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
)

const (
	assistant     = "assistant"
	restOfContext = -1
)

func (s *Server) chat(c *fasthttp.RequestCtx) error {
	r := chatRequest{generateFields: s.defaultGenerateFields()}
	if err := s.decode(c, &r, foreignField); err != nil {
		return err
	}
	names := map[string]string{"prompt": "messages"}
	if r.MaxCompletionTokens != nil {
		r.MaxTokens, names["max_tokens"] = r.MaxCompletionTokens, "max_completion_tokens"
	}
	return renamed(s.answerChat(c, &r), names)
}

func (s *Server) answerChat(c *fasthttp.RequestCtx, r *chatRequest) error {
	batch, err := s.encodeChat(r.chatFields, r.textFields)
	if err != nil {
		return err
	}
	request, err := r.engineRequest(batch, restOfContext)
	if err != nil {
		return err
	}
	request.TopLogprobs = r.TopLogprobs
	if err := checkTopCount("top_logprobs", r.TopLogprobs); err != nil {
		return err
	}
	if r.TopLogprobs > 0 && !r.Logprobs {
		return sampling.Invalid("top_logprobs", "needs logprobs to be true; set that, or remove it")
	}
	format := chatFormat{speller{s.engine, &r.generateFields}, r.Logprobs}
	object, choices := "chat.completion", format.message
	if r.Stream {
		object, choices = "chat.completion.chunk", format.deltas
	}
	return s.generate(c, request, &generateReply{
		envelope: newEnvelope("chatcmpl", object, s.options.ServedModelName),
		fields:   &r.generateFields,
		batch:    batch,
		choices:  choices,
		top:      format.promptReport,
	})
}

type chatFormat struct {
	speller
	logprobs bool
}

func (f chatFormat) choice(p piece) chatChoice {
	choice := chatChoice{choiceFields: f.fields.choiceFields(p)}
	if f.logprobs {
		choice.Logprobs = f.chatLogprobs(p.Tokens)
	}
	return choice
}

func (f chatFormat) message(p piece) []any {
	choice := f.choice(p)
	choice.Message = &chatMessage{Role: assistant, Content: &p.Text}
	return []any{choice}
}

// deltas sends the role, the content and the end apart, as OpenAI does: the Go
// client reports a finished message on the first chunk that has no content.
func (f chatFormat) deltas(p piece) (choices []any) {
	bare := func(a engine.Answer, delta chatMessage) chatChoice {
		return chatChoice{choiceFields: f.fields.choiceFields(piece{Answer: a, index: p.index}), Delta: &delta}
	}
	if p.first {
		choices = append(choices, bare(engine.Answer{}, chatMessage{Role: assistant, Content: new("")}))
	}
	if len(p.Tokens) > 0 || p.Text != "" {
		content := f.choice(piece{Answer: engine.Answer{Tokens: p.Tokens}, index: p.index})
		content.Delta = &chatMessage{Content: &p.Text}
		choices = append(choices, content)
	}
	if end := p.Answer; end.FinishReason != "" {
		end.Tokens = nil
		choices = append(choices, bare(end, chatMessage{}))
	}
	return choices
}
