package device

import "treepo/internal/sys/collective"

// ShardRows divides the row at which a shard of a matrix begins. From such a row on,
// a float32 slot is one run of memory, laid out as a matrix of those rows would have it.
const ShardRows = 64

// Sharding lets ranks split a parameter by its rows, and move its slots as bytes.
// Call Wait before another library uses that memory.
type Sharding interface {
	// NewMemory returns zeros, where a gradient would live.
	NewMemory(bytes int) (collective.Memory, error)
	// Shape returns a matrix's outputs and inputs. A vector is one row.
	Shape(p Parameter) (rows, columns int)
	// NewShard returns a parameter like p, of so many rows. It has no memory before Place or Train.
	NewShard(p Parameter, rows int) Parameter
	// Slot returns where a slot lies, or only its size if it has no place yet. It must not be offloaded.
	Slot(p Parameter, s Slot) collective.Memory
	// Place has a slot lie in memory of its size.
	Place(p Parameter, s Slot, m collective.Memory)

	// Rows returns how many rows the last operation wrote.
	Rows(b Buffer) int
	// Floats returns the memory of so many rows of a buffer, which from then on has those, as float32.
	Floats(b Buffer, rows int) collective.Memory

	// CopyRows copies served rows. They begin at multiples of [ShardRows], and end at such, or with both matrices.
	CopyRows(dst Matrix, to int, src Matrix, from, rows int)
	// Add adds some whole rows of a float32 slot to as many.
	Add(dst, src collective.Memory)
	// SumSquares returns the sum of the squares in each run of float32. It is done on return.
	SumSquares(all []collective.Memory) ([]float64, error)
}
