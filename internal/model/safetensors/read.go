// Package safetensors reads and writes the safetensors format: a header's length,
// the header in JSON, then the tensors' bytes, little-endian. It knows no model.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"treepo/internal/sys/ram"
)

const maxHeaderBytes = 16 << 20 // three times that of the largest mixture of experts

// A Tensor is an entry of an open file, or one that was received.
type Tensor struct {
	Name    string   `json:"-"`
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	file *os.File
	base int64  // where the file's data starts
	data []byte // in place of a file
}

// Matrix returns the i-th [rows, columns] matrix of a stacked tensor, under a new name.
func (t Tensor) Matrix(name string, i, rows, columns int) Tensor {
	size := rows * columns * elementBytes(t.DType)
	start := t.Offsets[0] + int64(i*size)
	t.Name, t.Shape, t.Offsets = name, []int{rows, columns}, [2]int64{start, start + int64(size)}
	if t.data != nil {
		t.data = t.data[i*size:][:size]
	}
	return t
}

// A Checkpoint is the tensors of one file, or of several shards.
type Checkpoint struct {
	Tensors map[string]Tensor
	files   []*os.File
	memory  [][]byte
}

// OpenFolder opens a folder's [Shards].
func OpenFolder(dir string) (*Checkpoint, error) {
	paths, err := Shards(os.DirFS(dir))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	return Open(paths...)
}

// Shards names model.safetensors, or else the files of its index.
func Shards(folder fs.FS) ([]string, error) {
	const single, indexName = "model.safetensors", "model.safetensors.index.json"
	if _, err := fs.Stat(folder, single); !errors.Is(err, fs.ErrNotExist) {
		return []string{single}, err
	}
	data, err := fs.ReadFile(folder, indexName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("the folder has no model.safetensors and no index of shards; " +
			"save the model with save_pretrained")
	} else if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; download or save the model again", indexName, err)
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, shard := range names {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s names the shard %q, which is outside the model's folder", indexName, shard)
		}
	}
	return names, nil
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
	tensors, base, err := readTensors(f, info.Size())
	for _, t := range tensors {
		if other, ok := c.Tensors[t.Name]; ok {
			return fmt.Errorf("%s is in %s too", t.Name, other.file.Name())
		}
		t.file, t.base = f, base
		c.Tensors[t.Name] = t
	}
	return err
}

// readTensors reads the header of a file of a size, and returns where the data starts.
func readTensors(r io.Reader, fileSize int64) (tensors []Tensor, base int64, err error) {
	header, err := readHeader(r, fileSize)
	if err != nil {
		return nil, 0, err
	}
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(header, &entries); err != nil {
		return nil, 0, fmt.Errorf("its header is not JSON: %w", err)
	}
	delete(entries, "__metadata__")
	base = 8 + int64(len(header))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		t := Tensor{Name: name}
		if err := json.Unmarshal(entries[name], &t); err != nil {
			return nil, 0, fmt.Errorf("the entry of %.200s is damaged: %w", name, err)
		}
		if err := t.check(fileSize - base); err != nil {
			return nil, 0, err
		}
		tensors = append(tensors, t)
	}
	return tensors, base, nil
}

func readHeader(r io.Reader, fileSize int64) ([]byte, error) {
	var prefix [8]byte
	if n, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, fmt.Errorf("it has only %d bytes", n)
	}
	size := binary.LittleEndian.Uint64(prefix[:])
	if strings.HasPrefix(string(prefix[:]), "version ") {
		return nil, errors.New("it is a Git LFS pointer, not the weights (git lfs pull fetches them)")
	}
	if size <= maxHeaderBytes && int64(size) <= fileSize-8 {
		if header, err := io.ReadAll(io.LimitReader(r, int64(size))); err != nil || len(header) == int(size) {
			return header, err
		}
	}
	return nil, errors.New("it is cut short, or is not a safetensors file")
}

func (t Tensor) check(dataSize int64) error {
	if t.Offsets[0] < 0 || t.Offsets[0] > t.Offsets[1] || t.Offsets[1] > dataSize {
		return fmt.Errorf("it is cut short: %s needs bytes %d to %d of %d",
			t.Name, t.Offsets[0], t.Offsets[1], dataSize)
	}
	size := float64(elementBytes(t.DType))
	for _, n := range t.Shape {
		size *= float64(max(n, 0))
	}
	if elementBytes(t.DType) > 0 && size != float64(t.Offsets[1]-t.Offsets[0]) {
		return fmt.Errorf("%s has %d bytes, which is not %s of shape %v",
			t.Name, t.Offsets[1]-t.Offsets[0], t.DType, t.Shape)
	}
	return nil
}

// Close closes the files, and frees the memory.
func (c *Checkpoint) Close() {
	for _, f := range c.files {
		_ = f.Close() // only read
	}
	for _, memory := range c.memory {
		_ = ram.Unmap(memory) // it was mapped
	}
	c.files, c.memory = nil, nil
}
