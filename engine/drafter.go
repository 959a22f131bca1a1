package engine

import "treepo/sampling"

// A drafter proposes the draft tokens of speculative decoding. They change no result, only the number of steps.
// The prompt key keeps the paths of different prompts apart.
type drafter interface {
	// propose appends tokens that may follow a path's tokens, until there are at most most drafts.
	propose(drafts []int32, prompt sampling.Key, tokens []int32, most int) []int32
	// observe records that a path's last token was drawn with the given probability.
	observe(prompt sampling.Key, tokens []int32, probability float32)
}

// ngrams drafts by n-gram lookup. For each prompt it remembers the likeliest token that has followed an n-gram
// in the prompt, in a sibling or in an earlier request. Its table has a fixed size; new entries evict old ones.
type ngrams []ngram

type ngram struct {
	check       uint32 // the rest of the hash
	token       int32
	probability float32
}

func newNgrams() ngrams { return make(ngrams, 1<<22) }

// orders are the n-gram lengths, each with the factor that discounts a probability found under that length.
var orders = [...]struct {
	length int
	trust  float32
}{{2, 0.6}, {4, 0.8}, {8, 0.9}, {16, 1}}

// worthARow is the least estimated chance of acceptance, together with the drafts before it, that a draft needs.
const worthARow = 0.35

// each visits the table entry of each n-gram that ends the concatenation of tokens and more, the shortest first.
func (n ngrams) each(prompt sampling.Key, tokens, more []int32, visit func(e *ngram, check uint32, trust float32)) {
	key, back := prompt, 0
	for _, order := range orders {
		for ; back < order.length; back++ {
			if back < len(more) {
				key = key.Child(int(more[len(more)-1-back]))
			} else if at := len(tokens) + len(more) - 1 - back; at >= 0 {
				key = key.Child(int(tokens[at]))
			}
		}
		visit(&n[uint64(key)%uint64(len(n))], uint32(key>>32), order.trust)
	}
}

func (n ngrams) observe(prompt sampling.Key, tokens []int32, probability float32) {
	last := len(tokens) - 1
	n.each(prompt, tokens[:last], nil, func(e *ngram, check uint32, _ float32) {
		switch {
		case e.check == check && e.token == tokens[last]:
			e.probability = (e.probability + probability) / 2
		case e.check != check || probability > e.probability:
			*e = ngram{check, tokens[last], probability}
		default: // the two cannot add up to more than 1
			e.probability = min(e.probability, (e.probability+1-probability)/2)
		}
	})
}

func (n ngrams) propose(drafts []int32, prompt sampling.Key, tokens []int32, most int) []int32 {
	for chance := float32(1); len(drafts) < most; {
		var best ngram
		n.each(prompt, tokens, drafts, func(e *ngram, check uint32, trust float32) {
			if e.check == check && e.probability > 0 {
				best = ngram{token: e.token, probability: e.probability * trust}
			}
		})
		chance *= best.probability
		if chance < worthARow {
			break
		}
		drafts = append(drafts, best.token)
	}
	return drafts
}
