package server

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
	"treepo/tree"
)

func (s *Server) defaultGenerateFields() generateFields {
	f := generateFields{N: 1, Params: sampling.DefaultParams()}
	f.LogprobsMode = s.options.LogprobsMode
	return f
}

// A generation is a request for plain answers, from any route, that is ready for the engine.
type generation struct {
	fields  *generateFields
	batch   prompts
	request engine.GenerateRequest

	reader    *messageReader // only of a chat
	recording *recording     // only in an episode
}

// setRequest fills in what all routes have in common. maxTokens applies if the fields give no limit.
func (g *generation) setRequest(maxTokens int) error {
	f := g.fields
	g.request = engine.GenerateRequest{
		Prompts:           g.batch.ids(),
		N:                 f.N,
		Sampling:          f.Params,
		MaxTokens:         valueOr(f.MaxTokens, maxTokens),
		ScorePrompt:       f.PromptLogprobs != nil,
		PromptTopLogprobs: valueOr(f.PromptLogprobs, 0),
	}
	switch {
	case valueOr(f.MaxTokens, 0) < 0:
		return sampling.Invalid("max_tokens", "is %d; use 0 or more, or leave it out", *f.MaxTokens)
	case f.BestOf != nil && *f.BestOf != 1 && *f.BestOf != f.N:
		return sampling.Invalid("best_of", "is not supported here, except as 1 or n; "+
			"raise n and choose among the answers")
	}
	return g.batch.checkSize(f.N)
}

// A piece is a whole answer, or the next part of a streamed one, with what is needed to render it as a choice.
type piece struct {
	engine.Answer
	index  int // of the choice
	first  bool
	prompt prompt
	scores []engine.Token // of the prompt, if the request needs them
	model  *engine.Info
}

// A generateReply is the [reply] of completions and of chat.
type generateReply struct {
	replyBase
	generation
	// choices renders a piece. In a stream, each choice goes in a chunk of its own.
	choices func(piece) []any
	// top, if set, renders the prompt's ids and log-probs for the top level of the response or of its first chunk.
	top func(piece) promptReport

	model       engine.Info
	generations []engine.Generation // a stream keeps only the prompts' scores
	lengths     map[int]int         // tokens so far, of each choice that has begun
}

func (s *Server) generate(c *fasthttp.RequestCtx, r *generateReply) error {
	request := &r.request
	request.RoutedExperts = valueOr(r.fields.ReturnRoutedExperts,
		s.options.EnableReturnRoutedExperts && request.MaxTokens != 0)
	request.RoutedExpertsPromptStart, r.model = r.fields.RoutedExpertsPromptStart, s.engine.Info()
	if err := checkRepeatedExperts(*request, r.model); err != nil {
		return err
	}
	request.MaxRepeatedTokens = maxRepeatedInAnswers(*request, r.model, r.Stream)
	r.generations, r.lengths = make([]engine.Generation, len(r.batch)), map[int]int{}
	return relay(s, c, len(r.batch)*min(max(request.N, 0), maxAnswers), r, s.startAnswers(r.generation))
}

func (r *generateReply) take(e engine.GenerateEvent) (chunks []any, _ error) {
	if e.Prompt != nil || !r.Stream {
		r.generations[e.Index].Add(e)
	}
	if e.Prompt != nil {
		return nil, nil
	}
	p := r.piece(e.Index, e.Sample, e.Piece)
	length, begun := r.lengths[p.index]
	p.first = !begun
	r.lengths[p.index] = length + len(p.Tokens)
	r.generated += len(p.Tokens)
	if p.FinishReason != "" {
		r.ended(p.FinishReason, r.lengths[p.index])
	}
	if !r.Stream {
		return nil, nil
	}
	for _, choice := range r.choices(p) {
		chunk := generateResponse{envelope: r.envelope, Choices: []any{choice}, Usage: r.runningUsage()}
		if r.top != nil {
			chunk.promptReport, r.top = r.top(p), nil
		}
		chunks = append(chunks, chunk)
	}
	return chunks, nil
}

func (r *generateReply) finish() any {
	if r.Stream && !valueOr(r.StreamOptions, streamOptions{}).IncludeUsage {
		return nil
	}
	response := generateResponse{envelope: r.envelope, Choices: []any{}, Usage: r.usage()}
	if r.top != nil && !r.Stream {
		response.promptReport = r.top(r.piece(0, 0, engine.Answer{}))
	}
	return response
}

func (r *generateReply) list() (string, int, func(int) any) {
	n := r.fields.N
	return "choices", len(r.batch) * n, func(i int) any {
		return r.choices(r.piece(i/n, i%n, r.generations[i/n].Answers[i%n]))[0]
	}
}

func (r *generateReply) piece(prompt, sample int, answer engine.Answer) piece {
	return piece{
		Answer: answer,
		index:  prompt*r.fields.N + sample,
		first:  true,
		prompt: r.batch[prompt],
		scores: r.generations[prompt].Prompt,
		model:  &r.model,
	}
}

func (f *generateFields) choiceFields(p piece) choiceFields {
	c := choiceFields{Index: p.index, FinishReason: orNull(openAIReason(p.FinishReason))}
	switch {
	case p.FinishReason != tree.Stop:
	case p.StopString != "":
		c.StopReason = p.StopString
	default:
		c.StopReason = p.StopToken
	}
	if p.RoutedExperts != nil {
		c.RoutedExperts = encodeExperts(p.RoutedExperts, *p.model)
	}
	if f.ReturnTokenIDs {
		c.TokenIDs = make([]int32, len(p.Tokens))
		for i, token := range p.Tokens {
			c.TokenIDs[i] = token.ID
		}
	}
	return c
}

// encodeExperts returns an answer's routed experts as vLLM sends them: a NumPy file of [token][layer][top k],
// in base64. An id takes one byte if it can.
func encodeExperts(ids []uint16, model engine.Info) string {
	const magic, align = "\x93NUMPY\x01\x00", 64
	narrow, dtype := model.Experts <= 256, "<u2"
	if narrow {
		dtype = "|u1"
	}
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%d, %d, %d), }",
		dtype, len(ids)/(model.Layers*model.ExpertsPerToken), model.Layers, model.ExpertsPerToken)
	header += strings.Repeat(" ", align-1-(len(magic)+2+len(header))%align) + "\n"
	file := append(binary.LittleEndian.AppendUint16([]byte(magic), uint16(len(header))), header...)
	for _, id := range ids {
		file = append(file, byte(id))
		if !narrow {
			file = append(file, byte(id>>8))
		}
	}
	return base64.StdEncoding.EncodeToString(file)
}
