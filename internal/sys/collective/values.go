package collective

import (
	"bytes"

	"github.com/vmihailenco/msgpack/v5"
)

// Encode returns a value's exported fields, for another rank of the same build. Unlike JSON and gob,
// MessagePack keeps every float and every string, a pointer to 0, and the difference between nil and empty.
func Encode(value any) ([]byte, error) {
	var data bytes.Buffer
	encoder := msgpack.NewEncoder(&data)
	encoder.UseArrayEncodedStructs(true)
	err := encoder.Encode(value)
	return data.Bytes(), err
}

// Decode undoes [Encode].
func Decode(data []byte, into any) error { return msgpack.Unmarshal(data, into) }

// AllGatherValues returns each rank's value. This rank's is the one that it gave.
func AllGatherValues[T any](g Group, own T) ([]T, error) {
	values := make([]T, g.Size)
	values[g.Rank] = own
	if g.Size == 1 {
		return values, nil
	}
	data, err := Encode(own)
	if err != nil {
		return nil, err
	}
	all, err := g.AllGatherBytes(data)
	for rank := 0; err == nil && rank < g.Size; rank++ {
		if rank != g.Rank {
			err = Decode(all[rank], &values[rank])
		}
	}
	return values, err
}
