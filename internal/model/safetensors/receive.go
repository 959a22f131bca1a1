package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"treepo/internal/sys/ram"
)

// chunkBytes of a stream are checked at a time, while they are still in the CPU's cache.
const chunkBytes = 256 << 10

// Receive reads a whole stream into memory, and adds its tensors to c. It calls admit for each tensor before it reads
// any data, so admit can bound the memory. After an error, c can only be closed.
func (c *Checkpoint) Receive(r io.Reader, admit func(Tensor) error) error {
	tensors, _, err := readTensors(r, math.MaxInt64)
	if err != nil {
		return err
	}
	slices.SortFunc(tensors, func(a, b Tensor) int { return cmp.Compare(a.Offsets[0], b.Offsets[0]) })
	size := int64(0)
	for _, t := range tensors {
		if err := cmp.Or(t.checkType(), admit(t)); err != nil {
			return err
		}
		if _, ok := c.Tensors[t.Name]; ok {
			return fmt.Errorf("%s was already sent; send each tensor once", t.Name)
		}
		if t.Offsets[0] != size {
			return fmt.Errorf("%s starts at byte %d, and not at %d, where the tensor before it ends",
				t.Name, t.Offsets[0], size)
		}
		size = t.Offsets[1]
	}
	memory, err := ram.Map(int(size) + 1)
	if err != nil {
		return fmt.Errorf("there is no memory for %d bytes: %w", size, err)
	}
	c.memory = append(c.memory, memory)
	defer ram.Populate(memory)()
	for _, t := range tensors {
		t.data = memory[t.Offsets[0]:t.Offsets[1]]
		for chunk := range slices.Chunk(t.data, chunkBytes) {
			if _, err := io.ReadFull(r, chunk); err != nil {
				return fmt.Errorf("the stream broke off in %s: %w", t.Name, err)
			}
			if err := t.checkFinite(chunk); err != nil {
				return err
			}
		}
		c.Tensors[t.Name] = t
	}
	if n, err := io.ReadFull(r, memory[size:]); n > 0 {
		return errors.New("the stream goes on past its last tensor")
	} else if !errors.Is(err, io.EOF) {
		return fmt.Errorf("the stream broke off at its end: %w", err)
	}
	return nil
}
