package text

import "slices"

type pair struct{ left, right int32 }

// merge is what a pair becomes. Lower ranks merge first.
type merge struct{ rank, id int32 }

// workspace is the memory that merging reuses from word to word.
type workspace struct {
	links []link
	queue candidates
}

// link gives the positions of a symbol's living neighbours. They may lie outside the word.
type link struct{ prev, next int32 }

// mergeAll merges ids in place, by rank and then from left to right, and returns
// how many are left. It takes O(n log n) time.
func (w *workspace) mergeAll(ids []int32, merges map[pair]merge) int {
	n := int32(len(ids))
	w.links = slices.Grow(w.links[:0], len(ids))
	for i := range n {
		w.links = append(w.links, link{i - 1, i + 1})
	}
	mergeAt := func(i int32) (merge, bool) {
		if i < 0 || w.links[i].next == n {
			return merge{}, false
		}
		m, ok := merges[pair{ids[i], ids[w.links[i].next]}]
		return m, ok
	}
	offer := func(i int32) {
		if m, ok := mergeAt(i); ok {
			w.queue.push(m.rank, i)
		}
	}

	for i := range n {
		offer(i)
	}
	for len(w.queue) > 0 {
		rank, i := w.queue.pop()
		m, ok := mergeAt(i)
		if !ok || m.rank != rank {
			continue // a side has merged with something else since the offer
		}
		right := w.links[i].next
		ids[i], ids[right] = m.id, noToken
		next := w.links[right].next
		w.links[i].next = next
		if next < n {
			w.links[next].prev = i
		}
		offer(w.links[i].prev)
		offer(i)
	}
	return len(slices.DeleteFunc(ids, func(id int32) bool { return id == noToken }))
}

// candidates is a binary min-heap of rank<<32 | position. container/heap would
// allocate on each push.
type candidates []uint64

func (c *candidates) push(rank, position int32) {
	heap := append(*c, uint64(rank)<<32|uint64(position)) //nolint:gocritic // stored below
	for i := len(heap) - 1; i > 0 && heap[i] < heap[(i-1)/2]; i = (i - 1) / 2 {
		heap[i], heap[(i-1)/2] = heap[(i-1)/2], heap[i]
	}
	*c = heap
}

func (c *candidates) pop() (rank, position int32) {
	heap := *c
	top, last := heap[0], len(heap)-1
	heap[0] = heap[last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && heap[child+1] < heap[child] {
			child++
		}
		if heap[i] <= heap[child] {
			break
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
	*c = heap[:last]
	return int32(top >> 32), int32(top)
}
