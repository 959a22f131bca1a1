package server

import (
	"slices"
	"strconv"
	"strings"

	"treepo/engine"
)

// A tokenFormat renders tokens and their log-probs in the form that a request has asked for.
type tokenFormat struct {
	engine *engine.Engine
	fields *generateFields
}

func (s tokenFormat) name(id int32) string {
	if s.fields.ReturnTokensAsTokenIDs {
		return tokenAsID(id)
	}
	return tokenText(s.engine, id)
}

// tokenText shows a part of a character as U+FFFD, since JSON cannot hold it.
func tokenText(e *engine.Engine, id int32) string {
	return strings.ToValidUTF8(string(e.TokenBytes(id)), "\ufffd")
}

// appendToken adds a token with its k likeliest alternatives. Its text starts at offset.
func (s tokenFormat) appendToken(l *completionLogprobs, token engine.Token, k, offset int) {
	var top topLogprobs
	for _, a := range withChosen(token, k) {
		// The likeliest come first, so of two ids with the same text the likelier is kept.
		name := s.name(a.ID)
		if !slices.ContainsFunc(top, func(t tokenLogprob) bool { return t.Token == name }) {
			top = append(top, tokenLogprob{Token: name, Logprob: a.Logprob})
		}
	}
	l.Tokens = append(l.Tokens, s.name(token.ID))
	l.TokenLogprobs = append(l.TokenLogprobs, new(token.Logprob))
	l.TopLogprobs = append(l.TopLogprobs, top)
	l.TextOffset = append(l.TextOffset, offset)
}

// withChosen returns the k likeliest ids, and then the token itself if it is not one of them.
func withChosen(token engine.Token, k int) []engine.Alternative {
	top := slices.Clip(token.Top[:min(k, len(token.Top))])
	if slices.ContainsFunc(top, func(a engine.Alternative) bool { return a.ID == token.ID }) {
		return top
	}
	return append(top, engine.Alternative{ID: token.ID, Logprob: token.Logprob})
}

func (s tokenFormat) chatLogprobs(tokens []engine.Token) *chatLogprobs {
	content := make([]chatTokenLogprob, len(tokens))
	for i, token := range tokens {
		content[i] = chatTokenLogprob{s.chatToken(token.ID, token.Logprob), make([]tokenLogprob, len(token.Top))}
		for j, a := range token.Top {
			content[i].TopLogprobs[j] = s.chatToken(a.ID, a.Logprob)
		}
	}
	return &chatLogprobs{content}
}

func (s tokenFormat) chatToken(id int32, logprob float32) tokenLogprob {
	t := tokenLogprob{Token: s.name(id), Logprob: logprob, Bytes: []int{}}
	for _, b := range s.engine.TokenBytes(id) {
		t.Bytes = append(t.Bytes, int(b))
	}
	return t
}

func (s tokenFormat) promptReport(p piece) promptReport {
	var report promptReport
	if s.fields.ReturnTokenIDs {
		report.PromptTokenIDs = p.prompt.ids
	}
	if k := s.fields.PromptLogprobs; k != nil {
		report.PromptLogprobs = make([]map[int32]rankedToken, len(p.scores))
		for i := 1; i < len(p.scores); i++ {
			report.PromptLogprobs[i] = s.ranked(p.scores[i], *k)
		}
	}
	return report
}

func (s tokenFormat) ranked(token engine.Token, k int) map[int32]rankedToken {
	entries := make(map[int32]rankedToken, k+1)
	for i, a := range withChosen(token, k) {
		rank := i + 1
		if a.ID == token.ID {
			rank = token.Rank
		}
		entries[a.ID] = rankedToken{Logprob: a.Logprob, Rank: rank, DecodedToken: s.name(a.ID)}
	}
	return entries
}

func tokenAsID(id int32) string { return "token_id:" + strconv.Itoa(int(id)) }
