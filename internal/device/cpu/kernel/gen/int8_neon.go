package main

import "fmt"

// The arm64 int8 tiles. Go's assembler lacks SDOT and the vector forms of SCVTF, FMUL and FADD, so those are WORDs.

// Registers past the sums: four vectors of weights, and four groups of terms for each row.
const neonWeights, neonGroups = 20, 24

func (n *neon) int8Kernels() {
	for rows := 1; rows <= neonRows; rows++ {
		fmt.Fprintf(n, "\nTEXT ·int8TileNEONx%d(SB), NOSPLIT, $0-73\n", rows)
		n.op("MOVD ahead+32(FP), R3")
		n.op("MOVD aheadStep+40(FP), R4")
		n.op("MOVD aStride+48(FP), R5")
		n.op("MOVD cStride+56(FP), R6")
		n.op("MOVBU add+72(FP), R8")
		n.op("SUB $%d, R5", int8Block)
		for offset := 0; offset < groupBytes; offset += 16 * neonVectors {
			n.int8Sums(rows, offset)
			n.int8Results(rows, offset)
		}
		n.op("RET")
	}
	n.spin("int8SpinNEON", n.dot)
}

// dot emits SDOT sum.4S, x.16B, y.4B[lane].
func (n *neon) dot(sum, x, y, lane int) { n.byLane(0x4f80e000, "SDOT", sum, x, y, lane) }

// int8Sums is one run over K, for the half of the panel at a byte offset.
func (n *neon) int8Sums(rows, offset int) {
	for v := range rows * neonVectors {
		n.op("VEOR V%d.B16, V%[1]d.B16, V%[1]d.B16", v)
	}
	n.op("MOVD a+0(FP), R0")
	n.op("MOVD b+8(FP), R1")
	n.op("ADD $%d, R1", headerBytes+offset)
	n.op("MOVD blocks+64(FP), R7")
	fmt.Fprintf(n, "block%d:\n", offset)
	n.op("MOVD $%d, R9", blockGroups/4)
	fmt.Fprintf(n, "groups%d:\n", offset)
	for row := range rows {
		n.op("FMOVQ %d(R0), F%d", row*int8Block, neonGroups+row)
	}
	for lane := range 4 {
		n.op("PRFM (R3), PLDL2KEEP")
		n.op("ADD R4, R3")
		n.op("VLD1 (R1), %s", four(neonWeights))
		n.op("ADD $%d, R1", groupBytes)
		for sum := range rows * neonVectors {
			n.dot(sum, neonWeights+sum%neonVectors, neonGroups+sum/neonVectors, lane)
		}
	}
	n.op("ADD $16, R0")
	n.op("SUB $1, R9")
	n.op("CBNZ R9, groups%d", offset)
	n.op("ADD R5, R0")
	n.op("SUB $1, R7")
	n.op("CBNZ R7, block%d", offset)
}

// int8Results scales the sums, and stores them.
func (n *neon) int8Results(rows, offset int) {
	n.op("MOVD b+8(FP), R1")
	n.op("ADD $%d, R1", offset)
	n.op("VLD1 (R1), %s", four(neonWeights))
	n.op("MOVD scales+24(FP), R1")
	n.op("MOVD c+16(FP), R2")
	n.op("ADD $%d, R2", offset)
	for row := range rows {
		n.op("FMOVS %d(R1), F%d", 4*row, neonGroups)
		for v := range neonVectors {
			sum, scale := row*neonVectors+v, neonWeights+v
			n.op("WORD $%#x // SCVTF V%d.S4, V%[2]d.S4", 0x4e21d800|sum<<5|sum, sum)
			n.op("WORD $%#x // FMUL V%d.S4, V%d.S4, V%[3]d.S4", 0x6e20dc00|scale<<16|sum<<5|sum, scale, sum)
			n.byLane(0x4f809000, "FMUL", sum, sum, neonGroups, 0)
		}
		n.op("CBZ R8, store%dof%d", row, offset)
		n.op("VLD1 (R2), %s", four(neonGroups))
		for v := range neonVectors {
			sum, old := row*neonVectors+v, neonGroups+v
			n.op("WORD $%#x // FADD V%d.S4, V%d.S4, V%[3]d.S4", 0x4e20d400|old<<16|sum<<5|sum, old, sum)
		}
		fmt.Fprintf(n, "store%dof%d:\n", row, offset)
		n.op("VST1 %s, (R2)", four(row*neonVectors))
		n.op("ADD R6, R2")
	}
}
