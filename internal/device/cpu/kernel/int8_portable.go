package kernel

import (
	"math"
	"unsafe"
)

// The portable twins of the int8 kernels.

func portableInt8() int8Kernels {
	k := int8Kernels{
		rotateRow: rotateRow, roundRow: roundRow,
		rotateColumns: rotateColumns, roundColumns: roundColumns, widen: widen, spin: spin, spinTerms: 1,
	}
	for rows := 1; rows <= 8; rows++ {
		k.tiles = append(k.tiles, portableInt8Tile(rows))
	}
	return k
}

// int8BlockAt returns the Hadamard block of int8 at a byte offset from p.
func int8BlockAt(p *uint32, offset uintptr) *[blockGroups][4]int8 {
	return (*[blockGroups][4]int8)(unsafe.Add(unsafe.Pointer(p), offset))
}

func portableInt8Tile(rows int) int8Tile {
	return func(a, b *uint32, c, scales *float32, _, _, aStride, cStride, blocks uintptr, add bool) {
		header := (*int8Header)(unsafe.Pointer(b))
		panel := unsafe.Slice((*[Block][4]int8)(unsafe.Add(unsafe.Pointer(b), headerBytes)), blocks*blockGroups)
		for row, scale := range unsafe.Slice(scales, rows) {
			var sums [Block]int32
			for block := range blocks {
				for g, x := range int8BlockAt(a, block*aStride+uintptr(row)*Int8Block) {
					addGroup(&sums, x, &panel[int(block)*blockGroups+g])
				}
			}
			out := blockAt(c, uintptr(row)*cStride)
			for j, sum := range sums {
				result := float32(float32(sum) * header.scales[j] * scale)
				if add {
					result += out[j]
				}
				out[j] = result
			}
		}
	}
}

func addGroup(sums *[Block]int32, x [4]int8, columns *[Block][4]int8) {
	x0, x1, x2, x3 := int32(x[0]), int32(x[1]), int32(x[2]), int32(x[3])
	for j := range sums {
		w := &columns[j]
		sums[j] += x0*int32(w[0]) + x1*int32(w[1]) + x2*int32(w[2]) + x3*int32(w[3])
	}
}

// larger returns the larger of top and the magnitude of v. It compares bits, so a NaN is the largest of all.
func larger(top, v float32) float32 {
	return math.Float32frombits(max(math.Float32bits(top), math.Float32bits(v)&0x7fffffff))
}

// hadamard is the unnormalized transform, in six rounds from the nearest pairs to the farthest.
func hadamard(x *[Int8Block]float32) {
	for step := 1; step < Int8Block; step *= 2 {
		for i := 0; i < Int8Block; i = (i + step + 1) &^ step {
			x[i], x[i|step] = x[i]+x[i|step], x[i]-x[i|step]
		}
	}
}

// rotateRow transforms each block of x into dst, which may be x, and returns the results' largest magnitude.
func rotateRow(dst, x []float32) (top float32) {
	copy(dst, x)
	for i := 0; i < len(x); i += Int8Block {
		hadamard((*[Int8Block]float32)(dst[i:]))
	}
	for _, v := range dst[:len(x)] {
		top = larger(top, v)
	}
	return top
}

func nearestInt8(v, inverse float32) int8 {
	return int8(math.RoundToEven(float64(float32(v * inverse))))
}

// roundRow rounds x into blocks that lie stride bytes apart.
func roundRow(dst *uint32, stride uintptr, x []float32, inverse float32, flip uint32) {
	for i, v := range x {
		int8BlockAt(dst, uintptr(i/Int8Block)*stride)[i%Int8Block/4][i%4] = nearestInt8(v, inverse) ^ int8(flip)
	}
}

// rotateColumns transforms one block of terms of each column into dst, which is [term][column] and may be src.
// It raises each column's top to the magnitude of its results.
func rotateColumns(dst, src *float32, srcStride uintptr, tops *[Block]float32) {
	for j := range Block {
		var x [Int8Block]float32
		for t := range x {
			x[t] = blockAt(src, uintptr(t)*srcStride)[j]
		}
		hadamard(&x)
		for t, v := range x {
			blockAt(dst, uintptr(t)*4*Block)[j], tops[j] = v, larger(tops[j], v)
		}
	}
}

// roundColumns rounds x, which is [term][column], into the integers of a panel, and writes the panel's offsets.
func roundColumns(dst *uint32, x []float32, inverses *[Block]float32, offsets *[Block]int32, flip uint32) {
	groups := unsafe.Slice((*[Block][4]int8)(unsafe.Pointer(dst)), len(x)/(4*Block))
	clear(offsets[:])
	for i, v := range x {
		term, j := i/Block, i%Block
		rounded := nearestInt8(v, inverses[j])
		groups[term/4][j][term%4] = rounded ^ int8(flip)
		offsets[j] -= 128 * int32(rounded)
	}
}

func widen(dst []float32, pairs *Term) {
	panel := unsafe.Slice(pairs, len(dst))
	for i := range dst {
		dst[i] = Widen(panel[Index(i/Block, i%Block)])
	}
}
