package engine

import (
	"treepo/internal/device"
	"treepo/sampling"
)

// A routeLog records the experts that each position was routed to, for routing replay. It is paged like the KV cache,
// so forks and prefix-cache hits find the routes along with the keys. A dense model has none.
type routeLog struct {
	perToken int
	experts  []uint16 // [page][position][layer][top k]
	batch    *device.Batch
	ofRow    func(row int) []uint16 // of batch
}

func newRouteLog(pages, perToken int) *routeLog {
	if perToken == 0 {
		return nil
	}
	l := &routeLog{perToken: perToken, experts: make([]uint16, pages*device.PageSize*perToken)}
	l.ofRow = func(r int) []uint16 {
		row := l.batch.Rows[r]
		return l.at(l.batch.Pages[row.Table:], int(row.Position))
	}
	return l
}

func (l *routeLog) page(page int32) []uint16 {
	size := device.PageSize * l.perToken
	return l.experts[int(page)*size:][:size]
}

func (l *routeLog) at(pages []int32, position int) []uint16 {
	return l.page(pages[position/device.PageSize])[position%device.PageSize*l.perToken:][:l.perToken]
}

// record stores the routes of the step that has just ended.
func (l *routeLog) record(b *device.Batch, read func(ofRow func(int) []uint16)) {
	for _, c := range b.Copies {
		copy(l.page(c.To), l.page(c.From))
	}
	l.batch = b
	read(l.ofRow)
}

// path returns the experts of a sequence's positions from..to.
func (l *routeLog) path(pages []int32, from, to int) []uint16 {
	all := make([]uint16, 0, (to-from)*l.perToken)
	for position := from; position < to; position++ {
		all = append(all, l.at(pages, position)...)
	}
	return all
}

func (e *Engine) checkRouted(r GenerateRequest) error {
	switch {
	case !r.RoutedExperts && r.RoutedExpertsPromptStart != 0:
		return sampling.Invalid("routed_experts_prompt_start", "needs return_routed_experts; set that, or leave it out")
	case !r.RoutedExperts:
		return nil
	case e.routes == nil:
		return sampling.Invalid("return_routed_experts", "needs a mixture of experts, and %s is dense; leave it out",
			e.info.Architecture)
	case r.MaxTokens == 0:
		return sampling.Invalid("return_routed_experts", "needs a token to be generated; set max_tokens to 1 or more")
	}
	for i, prompt := range r.Prompts {
		if start := r.RoutedExpertsPromptStart; start < 0 || start > len(prompt) {
			return inBatch(sampling.Invalid("routed_experts_prompt_start", "is %d; use 0 to %d, the prompt's length",
				start, len(prompt)), i, len(r.Prompts))
		}
	}
	return nil
}
