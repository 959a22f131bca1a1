package engine

import (
	"unicode/utf8"

	"treepo/internal/device"
	"treepo/kvcache"
)

// A reader is the work of a prompt's own sequence. It stops short of the last token,
// which each branch feeds itself: so every sampled token has a row of its own.
type reader struct {
	*growth
	scores []Token // under scorePrompt: the first token, and those scored so far
}

func (r *reader) begin() *kvcache.Table {
	table := r.cache.NewTable()
	if r.job.scorePrompt {
		r.scores = append(make([]Token, 0, len(r.prompt)), Token{ID: r.prompt[0]})
	} else {
		r.stats.CacheQueries += int64(len(r.prompt))
		r.stats.CacheHits += int64(table.Reuse(r.tokens()))
	}
	return table
}

func (r *reader) tokens() []int32 {
	if r.machine == nil && !r.job.scorePrompt {
		return nil
	}
	return r.prompt[:len(r.prompt)-1]
}

func (r *reader) firstPick() int {
	if r.job.scorePrompt {
		return len(r.scores) - 1
	}
	return len(r.tokens())
}

func (r *reader) pick(position int) device.Pick {
	p := r.job.rules.pick
	p.Given, p.Top, p.Rank = r.prompt[position+1], r.job.promptTop, true
	return p
}

func (r *reader) take(draws []device.Draw, table *kvcache.Table) bool {
	for i := range draws {
		r.scores = append(r.scores, newToken(&draws[i]))
	}
	if table.Len() < len(r.tokens()) {
		return false
	}
	if r.job.scorePrompt {
		r.placeScores()
		r.job.answers.stage(GenerateEvent{Index: r.index, Prompt: r.scores})
	}
	r.promptRead(table)
	return true
}

func (r *reader) placeScores() {
	rules := r.job.rules
	decoder, offset := rules.tokenizer.NewDecoder(rules.skipSpecial, false), 0
	var piece []byte
	for i := range r.scores {
		r.scores[i].Offset = offset
		piece = decoder.Append(piece[:0], r.scores[i].ID)
		offset += utf8.RuneCount(piece)
	}
}

func newToken(d *device.Draw) Token {
	t := Token{ID: d.Token, Logprob: d.Logprob, Entropy: d.Entropy, Rank: int(d.Rank)}
	for _, a := range d.Top[:d.Tops] {
		t.Top = append(t.Top, Alternative(a))
	}
	return t
}
