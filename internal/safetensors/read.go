// Package safetensors reads and writes the safetensors format: a header's length,
// the header in JSON, then the tensors' bytes, little-endian. It knows no model.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
)

const maxHeaderBytes = 100 << 20 // the format's own limit

// A Tensor is an entry of an open file.
type Tensor struct {
	Name    string   `json:"-"`
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	file *os.File
	base int64 // where the file's data starts
}

// A Checkpoint is the tensors of one file, or of several shards.
type Checkpoint struct {
	Tensors map[string]Tensor
	files   []*os.File
}

// OpenFolder opens model.safetensors, or else the shards that its index names.
func OpenFolder(dir string) (*Checkpoint, error) {
	single := filepath.Join(dir, "model.safetensors")
	if _, err := os.Stat(single); err == nil {
		return Open(single)
	}
	indexPath := single + ".index.json"
	data, err := os.ReadFile(indexPath)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s has no model.safetensors and no index of shards; save the model with save_pretrained", dir)
	} else if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; download or save the model again", indexPath, err)
	}
	var paths []string
	seen := map[string]bool{}
	for _, shard := range index.WeightMap {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s names the shard %q, which is outside the model's folder", indexPath, shard)
		}
		if !seen[shard] {
			seen[shard], paths = true, append(paths, filepath.Join(dir, shard))
		}
	}
	return Open(paths...)
}

// Open reads the files' headers.
func Open(paths ...string) (*Checkpoint, error) {
	c := &Checkpoint{Tensors: map[string]Tensor{}}
	for _, path := range paths {
		if err := c.add(path); err != nil {
			c.Close()
			return nil, fmt.Errorf("%s: %w; download or save it again", path, err)
		}
	}
	return c, nil
}

func (c *Checkpoint) add(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	c.files = append(c.files, f)
	info, err := f.Stat()
	if err != nil {
		return err
	}
	header, err := readHeader(f, info.Size())
	if err != nil {
		return err
	}
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(header, &entries); err != nil {
		return fmt.Errorf("its header is not JSON: %w", err)
	}
	delete(entries, "__metadata__")
	for name, entry := range entries {
		t := Tensor{Name: name, file: f, base: 8 + int64(len(header))}
		if err := json.Unmarshal(entry, &t); err != nil {
			return fmt.Errorf("the entry of %s is damaged: %w", name, err)
		}
		if err := t.check(info.Size() - t.base); err != nil {
			return err
		}
		if other, ok := c.Tensors[name]; ok {
			return fmt.Errorf("%s is in %s too", name, other.file.Name())
		}
		c.Tensors[name] = t
	}
	return nil
}

func readHeader(r io.Reader, fileSize int64) ([]byte, error) {
	var prefix [8]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, fmt.Errorf("it has only %d bytes", fileSize)
	}
	size := binary.LittleEndian.Uint64(prefix[:])
	switch {
	case strings.HasPrefix(string(prefix[:]), "version "):
		return nil, errors.New("it is a Git LFS pointer, not the weights (git lfs pull fetches them)")
	case size > maxHeaderBytes || int64(size) > fileSize-8:
		return nil, errors.New("it is cut short, or is no safetensors file")
	}
	header := make([]byte, size)
	_, err := io.ReadFull(r, header)
	return header, err
}

func (t Tensor) check(dataSize int64) error {
	if t.Offsets[0] < 0 || t.Offsets[0] > t.Offsets[1] || t.Offsets[1] > dataSize {
		return fmt.Errorf("it is cut short: %s needs bytes %d to %d of %d", t.Name, t.Offsets[0], t.Offsets[1], dataSize)
	}
	size := float64(elementBytes(t.DType))
	for _, n := range t.Shape {
		size *= float64(max(n, 0))
	}
	if elementBytes(t.DType) > 0 && size != float64(t.Offsets[1]-t.Offsets[0]) {
		return fmt.Errorf("%s has %d bytes, which is not %s of shape %v", t.Name, t.Offsets[1]-t.Offsets[0], t.DType, t.Shape)
	}
	return nil
}

// elementBytes is 0 for the types that cannot be read.
func elementBytes(dtype string) int {
	switch dtype {
	case "BF16", "F16":
		return 2
	case "F32":
		return 4
	}
	return 0
}

// Close closes the files.
func (c *Checkpoint) Close() {
	for _, f := range c.files {
		_ = f.Close() // only read
	}
}

// A Reader reads tensors through a buffer that it keeps.
type Reader struct{ raw []byte }

// Read fills dst with a tensor's elements, from the one numbered first.
func (r *Reader) Read(dst []float32, t Tensor, first int) error {
	size := elementBytes(t.DType)
	if size == 0 {
		return fmt.Errorf("%s: %s is %s; only BF16, F16 and F32 are supported, so use an unquantized checkpoint", t.file.Name(), t.Name, t.DType)
	}
	if cap(r.raw) < len(dst)*size {
		r.raw = make([]byte, len(dst)*size)
	}
	raw := r.raw[:len(dst)*size]
	if _, err := t.file.ReadAt(raw, t.base+t.Offsets[0]+int64(first*size)); err != nil {
		return fmt.Errorf("%s: reading %s: %w", t.file.Name(), t.Name, err)
	}
	switch t.DType {
	case "BF16":
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(raw[2*i:])) << 16)
		}
	case "F16":
		for i := range dst {
			dst[i] = widenHalf(binary.LittleEndian.Uint16(raw[2*i:]))
		}
	default:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
		}
	}
	return nil
}

func widenHalf(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch rest >> 10 {
	case 0:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	case 31:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}
