package engine

import (
	"unicode/utf8"

	"treepo/internal/device"
	"treepo/kvcache"
)

// A prefill is the work of a prompt's own sequence. It stops short of the last token,
// which each branch feeds itself: so every sampled token has a row of its own.
type prefill struct {
	*group
	scores []Token // under scorePrompt: the first token, and those scored so far
}

func (r *prefill) begin() *kvcache.Table {
	table := r.cache.NewTable()
	if r.request.scorePrompt {
		r.scores = append(make([]Token, 0, len(r.prompt)), Token{ID: r.prompt[0]})
	} else {
		r.stats.CacheQueries += int64(len(r.prompt))
		r.stats.CacheHits += int64(table.Reuse(r.tokens()))
	}
	return table
}

func (r *prefill) tokens() []int32 {
	if r.machine == nil && !r.request.scorePrompt {
		return nil
	}
	return r.prompt[:len(r.prompt)-1]
}

func (r *prefill) firstSample() int {
	if r.request.scorePrompt {
		return len(r.scores) - 1
	}
	return len(r.tokens())
}

func (r *prefill) sample(position int) device.SampleRequest {
	p := r.request.rules.sample
	p.Given, p.Top, p.Rank = r.prompt[position+1], r.request.promptTop, true
	return p
}

func (r *prefill) take(results []device.SampleResult, table *kvcache.Table) bool {
	for i := range results {
		r.scores = append(r.scores, newToken(&results[i]))
	}
	if table.Len() < len(r.tokens()) {
		return false
	}
	if r.request.scorePrompt {
		r.placeScores()
		r.request.answers.stage(GenerateEvent{Index: r.index, Prompt: r.scores})
	}
	r.promptRead(table)
	return true
}

func (r *prefill) placeScores() {
	rules := r.request.rules
	decoder, offset := rules.tokenizer.NewDecoder(rules.skipSpecial, false), 0
	var piece []byte
	for i := range r.scores {
		r.scores[i].Offset = offset
		piece = decoder.Append(piece[:0], r.scores[i].ID)
		offset += utf8.RuneCount(piece)
	}
}

func newToken(d *device.SampleResult) Token {
	t := Token{ID: d.Token, Logprob: d.Logprob, Entropy: d.Entropy, Rank: int(d.Rank)}
	for _, a := range d.Top[:d.Tops] {
		t.Top = append(t.Top, Alternative(a))
	}
	return t
}
