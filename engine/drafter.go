package engine

import "treepo/sampling"

// A drafter guesses how a path goes on. Its guesses change no result, only how many steps that takes.
// prompt tells the paths of one prompt from those of others.
type drafter interface {
	// propose appends up to so many tokens that may follow a path's.
	propose(drafts []int32, prompt sampling.Key, tokens []int32, most int) []int32
	// observe hears that the last of some tokens was drawn with a probability.
	observe(prompt sampling.Key, tokens []int32, probability float32)
}

// An ngrams drafter remembers, for each prompt, the likeliest token that has followed a few others:
// in the prompt, in a sibling, or in an earlier request. Its table has a fixed size, and new entries push out old ones.
type ngrams []ngram

type ngram struct {
	check       uint32 // the rest of the hash
	token       int32
	probability float32
}

func newNgrams() ngrams { return make(ngrams, 1<<22) }

// orders are the lengths that are matched, and the share of a probability that holds after such a match.
var orders = [...]struct {
	length int
	trust  float32
}{{2, 0.6}, {4, 0.8}, {8, 0.9}, {16, 1}}

// worthARow is the least chance at which a draft token, and all before it, are kept.
const worthARow = 0.35

// each visits the entry of each end of a text, which is its tokens and then more, from the shortest.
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
