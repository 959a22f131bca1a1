// Package parallel spreads a device's work over ranks, with bit-identical results for any number of ranks. [ZeRO]
// shards the optimizer, and [Tensor] is tensor parallelism. The package knows no model and no transport.
package parallel

import (
	"slices"

	"treepo/internal/device"
)

// mostChunks is about how many chunks a model has at most. That is enough for a hundred ranks to have equal shares.
const mostChunks = 4096

// A span is rows of a matrix, and the number of the first chunk among them.
type span struct{ from, to, chunk int }

func (s span) rows() int { return s.to - s.from }

// A partition cuts parameters into chunks of rows, by their shapes alone, and deals those to the ranks.
type partition struct {
	chunkSize int     // the elements that a chunk should have
	chunks    int     // so far
	loads     []int64 // each rank's elements so far
}

func (p *partition) chunkRows(columns int) int {
	return device.ShardRows * max(1, p.chunkSize/columns/device.ShardRows)
}

// deal returns each rank's rows of the next parameter. Chunks that are left over go to the ranks that have least.
func (p *partition) deal(rows, columns int) []span {
	step, ranks := p.chunkRows(columns), len(p.loads)
	chunks, order := ceil(rows, step), make([]int, ranks)
	for rank := range order {
		order[rank] = rank
	}
	slices.SortStableFunc(order, func(a, b int) int { return int(p.loads[a] - p.loads[b]) })
	spans, from := make([]span, ranks), 0
	for i, rank := range order {
		count := ceil(chunks-i, ranks)
		spans[rank] = span{from, min(rows, from+count*step), p.chunks}
		p.loads[rank] += int64(spans[rank].rows()) * int64(columns)
		from, p.chunks = spans[rank].to, p.chunks+count
	}
	return spans
}

func ceil(a, b int) int { return (a + b - 1) / b }
