package server

import (
	"github.com/valyala/fasthttp"

	"treepo/internal/text"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

func (s *Server) tokenize(c *fasthttp.RequestCtx, r *tokenizeRequest) error {
	var batch prompts
	if r.Prompt != nil {
		batch = prompts{{text: r.Prompt}}
	}
	batch, err := s.encodeEither(batch, r.chatFields, r.textFields)
	if err != nil {
		return err
	}
	ids := batch[0].ids
	response := tokenizeResponse{
		Count: len(ids), MaxModelLen: s.engine.Info().MaxModelLen, Tokens: append([]int32{}, ids...),
	}
	if r.ReturnTokenStrs {
		response.TokenStrs = make([]string, len(ids))
		for i, id := range ids {
			response.TokenStrs[i] = tokenText(s.engine, id)
		}
	}
	return httpx.WriteJSON(c, response)
}

func (s *Server) detokenize(c *fasthttp.RequestCtx, r *detokenizeRequest) error {
	if r.Tokens == nil {
		return sampling.Invalid("tokens", "is missing; give a list of token ids")
	}
	if err := sampling.CheckIDs("tokens", r.Tokens, s.engine.HasToken); err != nil {
		return err
	}
	return httpx.WriteJSON(c, detokenizeResponse{Prompt: s.engine.Decode(r.Tokens, false)})
}

func (s *Server) tokenizerInfo(c *fasthttp.RequestCtx) error {
	info, err := text.From(s.engine).Info()
	if err != nil {
		return err
	}
	return httpx.WriteJSON(c, info)
}
