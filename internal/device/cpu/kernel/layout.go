package kernel

import "unsafe"

// The kernels that bring a matrix into the form that a matmul wants.

// PackPair rounds two rows into panels, as the terms numbered term, which is even,
// and term+1. The rows are whole blocks, one for each panel.
func (s *Set) PackPair(panels []Term, panelSize, term int, even, odd []float32) {
	blocks := len(even) / Block
	dst := panels[Index(term, 0):][:(blocks-1)*panelSize+2*Block]
	s.interleave(&dst[0], uintptr(panelSize)*termBytes, &even[0], &odd[:len(even)][0], Block*4, uintptr(blocks))
}

// PackPanel rounds x, which is [term][column] and an even number of terms, into a panel.
func (s *Set) PackPanel(dst Panel, x []float32) {
	s.interleave(&dst[:len(x)][0], 2*Block*termBytes, &x[0], &x[Block], 2*Block*4, uintptr(len(x)/(2*Block)))
}

// Transpose writes [Block] columns of a matrix with the given number of rows as [Block] rows, padded with zeros to
// whole blocks.
func (s *Set) Transpose(dst []float32, dstStride int, src []float32, srcStride, rows int) {
	_, _ = dst[(Block-1)*dstStride+Pad(rows)-1], src[(rows-1)*srcStride+Block-1]
	if rows >= transposeRows {
		s.transpose(&dst[0], uintptr(dstStride*4), &src[0], uintptr(srcStride*4), uintptr(rows/transposeRows))
	}
	for column := range Block {
		out := dst[column*dstStride:][:Pad(rows)]
		for r := rows &^ (transposeRows - 1); r < rows; r++ {
			out[r] = src[r*srcStride+column]
		}
		clear(out[rows:])
	}
}

// Flip writes one block of terms of a panel with its terms and columns exchanged.
func Flip(dst, src Panel) {
	type square = [2][2]Term // two columns, of two terms each
	const side = Block / 2
	to := (*[side][side]square)(unsafe.Pointer((*[Block * Block]Term)(dst)))
	from := (*[side][side]square)(unsafe.Pointer((*[Block * Block]Term)(src)))
	for i := range side {
		for j := range side {
			s, d := &from[i][j], &to[j][i]
			d[0][0], d[0][1], d[1][0], d[1][1] = s[0][0], s[1][0], s[0][1], s[1][1]
		}
	}
}

// Ahead returns x as memory for [Operand.Multiply] to prefetch.
func Ahead(x []float32) []Term {
	return unsafe.Slice((*Term)(unsafe.Pointer(unsafe.SliceData(x))), len(x)*4/int(termBytes))
}

const (
	termBytes     = unsafe.Sizeof(Term(0))
	transposeRows = 8
)

func interleave(dst *Term, dstStride uintptr, even, odd *float32, srcStride, blocks uintptr) {
	for block := range blocks {
		pairs := (*[2 * Block]Term)(unsafe.Add(unsafe.Pointer(dst), block*dstStride))
		x, y := blockAt(even, block*srcStride), blockAt(odd, block*srcStride)
		for column := range Block {
			pairs[2*column], pairs[2*column+1] = Round(x[column]), Round(y[column])
		}
	}
}

func transpose(dst *float32, dstStride uintptr, src *float32, srcStride, groups uintptr) {
	for r := range groups * transposeRows {
		for column, v := range blockAt(src, r*srcStride) {
			*(*float32)(unsafe.Add(unsafe.Pointer(dst), uintptr(column)*dstStride+r*4)) = v
		}
	}
}

// Narrow rounds x into dst, and if asked keeps it [Finite].
func (s *Set) Narrow(dst []Term, x []float32, finite bool) {
	pick(len(x), s.narrow, narrow)(&dst[:len(x)][0], x, finite)
}

func narrow(dst *Term, x []float32, finite bool) {
	for i, terms := 0, unsafe.Slice(dst, len(x)); i < len(x); i++ {
		terms[i] = Round(x[i])
		if finite {
			terms[i] = Finite(terms[i])
		}
	}
}

// SetColumn writes a column of a panel. The terms are whole blocks.
func SetColumn(panel Panel, column int, terms []Term) {
	for block := range len(terms) / Block {
		to := (*[Block / 2][Block][2]Term)(unsafe.Pointer((*[Block * Block]Term)(panel[block*Block*Block:])))
		for i, pair := range (*[Block / 2][2]Term)(unsafe.Pointer((*[Block]Term)(terms[block*Block:]))) {
			to[i][column&(Block-1)] = pair
		}
	}
}

// SetTerm writes one term of each column of a panel's first block.
func SetTerm(panel Panel, term int, columns []Term) {
	to := (*[Block][2]Term)(unsafe.Pointer((*[2 * Block]Term)(panel[Index(term&^1, 0):])))
	for i, t := range (*[Block]Term)(columns) {
		to[i][term&1] = t
	}
}
