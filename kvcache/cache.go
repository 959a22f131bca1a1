// Package kvcache is the block manager of a paged KV cache: it decides which page holds which tokens. Sequences share
// pages by reference count and copy on write, and prefix caching finds the pages of earlier prompts in an index.
// It knows no tensors: the caller makes the copies that it names. Nothing here is safe for concurrent use.
package kvcache

import (
	"encoding/binary"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A Page is an index into the cache's memory.
type Page = int32

// A Cache owns the pages. Each is in use by tables, or idle (in no table, and still
// in the prefix index), or free.
type Cache struct {
	pageSize int
	pages    []pageState
	free     []Page
	idle     *simplelru.LRU[Page, struct{}]
	// index maps a full page's content to the page. A key is the serial of the page
	// before and then the tokens themselves, so two prefixes never collide.
	index  map[string]Page
	serial uint64
	key    []byte

	statePool
	walk []Page // scratch
}

type pageState struct {
	references int
	key        string   // empty unless the page is in the index
	serial     uint64   // names the prefix that ends with this page; never used again
	after      snapshot // of the recurrent state at its end
}

// New returns a cache with the given number of pages, each of pageSize positions. Both must be positive.
func New(pages, pageSize int) *Cache {
	idle, err := simplelru.NewLRU[Page, struct{}](pages, nil)
	if err != nil || pageSize < 1 {
		panic("kvcache: sizes must be positive")
	}
	c := &Cache{pageSize: pageSize, pages: make([]pageState, pages), idle: idle, index: map[string]Page{}}
	for p := pages - 1; p >= 0; p-- {
		c.free = append(c.free, Page(p))
	}
	return c
}

// Forget empties the prefix index, as when the weights have changed. No table may hold a page.
func (c *Cache) Forget() { *c = *New(len(c.pages), c.pageSize).WithStates(len(c.states)) }

// Available returns how many pages no table holds.
func (c *Cache) Available() int { return len(c.free) + c.idle.Len() }

// InUse returns how many pages tables hold.
func (c *Cache) InUse() int { return len(c.pages) - c.Available() }

// take returns a free page, or else the one that has been idle longest.
func (c *Cache) take() Page {
	var p Page
	if n := len(c.free); n > 0 {
		p, c.free = c.free[n-1], c.free[:n-1]
	} else {
		p, _, _ = c.idle.RemoveOldest()
		delete(c.index, c.pages[p].key)
	}
	c.pages[p] = pageState{references: 1}
	return p
}

func (c *Cache) hold(p Page) {
	c.pages[p].references++
	if c.pages[p].references == 1 {
		c.idle.Remove(p)
	}
}

func (c *Cache) drop(p Page) {
	state := &c.pages[p]
	switch state.references--; {
	case state.references > 0:
	case state.key != "":
		c.idle.Add(p, struct{}{})
	default:
		c.free = append(c.free, p)
	}
}

// find looks up the page that follows the given ones in a sequence of these tokens.
// It leaves that page's key in c.key.
func (c *Cache) find(before []Page, tokens []int32) (Page, bool) {
	parent := uint64(0)
	if len(before) > 0 {
		parent = c.pages[before[len(before)-1]].serial
	}
	c.key = binary.LittleEndian.AppendUint64(c.key[:0], parent)
	for _, id := range tokens[len(before)*c.pageSize:][:c.pageSize] {
		c.key = binary.LittleEndian.AppendUint32(c.key, uint32(id))
	}
	p, ok := c.index[string(c.key)]
	return p, ok
}

// publish puts a page in the index, under the key that find has just missed.
func (c *Cache) publish(p Page) {
	c.serial++
	c.pages[p].key, c.pages[p].serial = string(c.key), c.serial
	c.index[c.pages[p].key] = p
}
