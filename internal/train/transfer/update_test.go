package transfer

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"treepo/internal/model/safetensors"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receiver(g group, layout Layout, packing Packing, dir string) *Receiver {
	return &Receiver{g, InitInfo{RankOffset: 2, Packing: packing}, layout, dir, map[int]UpdateInfo{}}
}

// The figures are from the planners of vLLM 0.36 and 0.34; tests/outside/test_vllm_trainer.py compares them.
// The first case is Qwen2.5-1.5B.
func TestBroadcastsAreCutAsVLLMCutsThem(t *testing.T) {
	for version, file := range map[string]string{"": "aligned", "0.35.1": "aligned", "0.34": "whole"} {
		layout, err := LayoutOf(version)
		check(t, err)
		data, err := os.ReadFile("testdata/cuts_" + file + ".jsonl")
		check(t, err)
		for line := range bytes.Lines(data) {
			var c struct {
				UpdateInfo
				Broadcasts []int64
			}
			check(t, json.Unmarshal(line, &c))
			for i := range c.Shapes {
				c.Names = append(c.Names, fmt.Sprint(i))
			}
			p, err := receiver(nil, layout, Packing{Packed: new(true)}, t.TempDir()).plan(c.UpdateInfo)
			check(t, err)
			var got []int64
			for _, b := range p.broadcasts {
				got = append(got, b.bytes)
			}
			if !slices.Equal(got, c.Broadcasts) {
				t.Errorf("vLLM %q sends %v, and not %v: %.200s", version, c.Broadcasts, got, line)
			}
		}
	}
	if _, err := LayoutOf("latest"); err == nil {
		t.Error("a version with no number is taken")
	}
}

// A wire models NCCL's ring. Each end spreads a broadcast over the channels by its own count, and nothing
// compares the counts, so unequal ones deliver bytes to wrong places.
type wire struct {
	channels [4]bytes.Buffer
	sources  []int
}

func (w *wire) send(data []byte) {
	for i := range w.channels {
		w.channels[i].Write(data[len(data)*i/4 : len(data)*(i+1)/4])
	}
}

func (w *wire) Receive(_ context.Context, source, size int, to io.Writer) error {
	w.sources = append(w.sources, source)
	data := make([]byte, size)
	for i := range w.channels {
		_, _ = w.channels[i].Read(data[size*i/4 : size*(i+1)/4]) // what is missing stays zero
	}
	for part := range slices.Chunk(data, 37) {
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func (*wire) Close() error { return nil }

// A toy is a model with float32 tensors of odd sizes.
type toy struct {
	UpdateInfo
	data [][]byte
}

func newToy(seed uint64) (m toy) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range 12 {
		name, shape, mean := fmt.Sprintf("layers.%d.weight", i), []int{41 + i, 33}, 0.0
		if i%2 == 1 {
			name, shape, mean = fmt.Sprintf("layers.%d.norm.weight", i), []int{33}, 1
		}
		var data []byte
		for range (safetensors.Tensor{Shape: shape}).Size() {
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(mean+random.NormFloat64()/10)))
		}
		m.Names, m.Shapes, m.data = append(m.Names, name), append(m.Shapes, shape), append(m.data, data)
		m.DTypeNames = append(m.DTypeNames, "float32")
	}
	return m
}

func (m toy) file(t testing.TB) []byte {
	tensors, err := m.tensors()
	check(t, err)
	header, err := safetensors.Header(tensors)
	check(t, err)
	return append(header, bytes.Join(m.data, nil)...)
}

func (m toy) folder(t testing.TB) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), m.file(t), 0o600))
	return dir
}

// sendAligned takes a buffer that is a multiple of 16.
func (m toy) sendAligned(w *wire, buffer int) {
	var stream []byte
	var ends []int
	for _, data := range m.data {
		stream = append(append(stream, bytes.Repeat([]byte{0xff}, -len(stream)&15)...), data...)
		ends = append(ends, len(stream))
	}
	for from := 0; from < len(stream); from += buffer {
		to := min(from+buffer, len(stream))
		if i, _ := slices.BinarySearch(ends, to-15); ends[i] < to { // padding at the end is not sent
			to = ends[i]
		}
		w.send(stream[from:to])
	}
}

func (m toy) sendWhole(w *wire, buffer int) {
	var packed []byte
	for i, data := range m.data {
		packed = append(packed, data...)
		if len(packed) > buffer || i == len(m.data)-1 {
			w.send(packed)
			packed = nil
		}
	}
}

func receive(t testing.TB, r *Receiver, u UpdateInfo) (file []byte, err error) {
	err = r.Receive(t.Context(), u, func(in io.Reader) (err error) {
		file, err = io.ReadAll(in)
		return err
	})
	return file, err
}

func TestWeightsArriveWholeOrAreRefused(t *testing.T) {
	m := newToy(2)
	related, unrelated := m.folder(t), newToy(1).folder(t)
	for buffer := 16; buffer < 50000; buffer += 16 * (1 + buffer/200) {
		dir := related
		if buffer < 20000 { // then whole norms lie elsewhere, and those suffice
			dir = unrelated
		}
		packing := Packing{Packed: new(true), BufferBytes: int64(buffer)}
		for name, c := range map[string]struct {
			send   func(*wire, int)
			layout Layout
		}{
			"current": {m.sendAligned, Unknown}, "named": {m.sendAligned, Aligned},
			"older and named": {m.sendWhole, WholeTensors}, "older": {m.sendWhole, Unknown},
		} {
			w := new(wire)
			c.send(w, buffer)
			got, err := receive(t, receiver(w, c.layout, packing, dir), m.UpdateInfo)
			refused := name == "older" && err != nil && strings.Contains(err.Error(), "--trainer-vllm-version")
			if !refused && (err != nil || !bytes.Equal(got, m.file(t))) {
				t.Errorf("%s, in buffers of %d bytes: the weights are not those sent, and the error is %v",
					name, buffer, err)
			}
		}
	}
}

func TestAnUpdateThatCannotBeCheckedNeedsTheVersion(t *testing.T) {
	m, w := newToy(1), new(wire)
	m.sendAligned(w, 4096)
	r := receiver(w, Unknown, Packing{Packed: new(true), BufferBytes: 4096}, t.TempDir())
	if _, err := receive(t, r, m.UpdateInfo); err == nil || !strings.Contains(err.Error(), "cannot be checked") {
		t.Errorf("got %v", err)
	}
	m.sendAligned(w, 4096)
	unknownTensor := errors.New("no such tensor")
	err := r.Receive(t.Context(), m.UpdateInfo, func(io.Reader) error { return unknownTensor })
	if !errors.Is(err, unknownTensor) {
		t.Errorf("the reader's refusal has become %v", err)
	}
}

func TestPackingInTheUpdateMeansAnOlderVLLM(t *testing.T) {
	m, w := newToy(1), new(wire)
	m.sendWhole(w, 9000)
	m.Packing = Packing{Packed: new(true), BufferBytes: 9000}
	if got, err := receive(t, receiver(w, Unknown, Packing{}, ""), m.UpdateInfo); !bytes.Equal(got, m.file(t)) {
		t.Errorf("the weights are not those sent: %v", err)
	}
}

func TestEmptyListsRepeatTheLastFromTheSameRank(t *testing.T) {
	w, parts := new(wire), []toy{newToy(1), newToy(2)}
	parts[1].Source = 1
	parts[1].Names[0] = "another"
	r := receiver(w, Unknown, Packing{}, "")
	for _, u := range []UpdateInfo{{}, {Source: 2}, {Source: -1}} {
		if _, err := receive(t, r, u); err == nil || len(w.sources) > 0 {
			t.Errorf("%+v is taken", u)
		}
	}
	for i, u := range []UpdateInfo{parts[0].UpdateInfo, parts[1].UpdateInfo, {}, {Source: 1}} {
		parts[i%2].sendWhole(w, 0)
		got, err := receive(t, r, u)
		if !bytes.Equal(got, parts[i%2].file(t)) || w.sources[len(w.sources)-1] != i%2 {
			t.Errorf("update %d is not what rank %d sent: %v", i, i%2, err)
		}
	}
}

func FuzzPlan(f *testing.F) {
	f.Add(`{"names": ["a", "b"], "dtype_names": ["float32", "int8"], "shapes": [[2], [-1, 4611686018427387904]]}`)
	f.Add(`{"names": ["a", "b"], "dtype_names": ["float16", "float32"], "shapes": [[9], [0]],
		"packed_buffer_size_bytes": 17}`)
	f.Add(`{"names": ["a"], "dtype_names": ["float32"], "shapes": [[1099511627776]], "packed_buffer_size_bytes": 16}`)
	f.Fuzz(func(t *testing.T, text string) {
		var u UpdateInfo
		_ = json.Unmarshal([]byte(text), &u)
		p, _ := receiver(nil, Aligned, Packing{Packed: new(true)}, "").plan(u)
		for _, b := range p.broadcasts {
			if last := b.pieces[len(b.pieces)-1]; last.bytes <= 0 || last.at+last.bytes != b.bytes {
				t.Errorf("got %v", b)
			}
		}
	})
}
