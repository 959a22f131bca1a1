package kernel

// The kernels of linear attention, each with its portable twin. A strip is [Block] columns of a float32 matrix,
// row after row. Columns never meet, so any cut between them gives the same bits.

// stateFloor, added and taken away, zeroes what is below 2^-85. A state would otherwise decay into subnormals.
const stateFloor = 0x1p-60

// ReadStrip sets out to the sum of the strip's rows, each times its element of probe.
func (s *Set) ReadStrip(out *[Block]float32, strip, probe []float32) {
	s.readStrip(out, strip[:Block*len(probe)], probe)
}

func readStrip(out *[Block]float32, strip, probe []float32) {
	clear(out[:])
	for i, p := range probe {
		for j, v := range (*[Block]float32)(strip[i*Block:]) {
			out[j] += float32(v * p)
		}
	}
}

// UpdateStrip sets row i of the strip to itself times decay, plus left[i] * right. Then it does as [Set.ReadStrip].
func (s *Set) UpdateStrip(out, right *[Block]float32, strip, left, probe []float32, decay float32) {
	s.updateStrip(out, right, strip[:Block*len(left)], left, probe[:len(left)], decay)
}

func updateStrip(out, right *[Block]float32, strip, left, probe []float32, decay float32) {
	clear(out[:])
	for i, p := range probe {
		row := (*[Block]float32)(strip[i*Block:])
		for j, v := range row {
			row[j] = float32(float32(v*decay)+float32(right[j]*left[i])+stateFloor) - stateFloor
			out[j] += float32(row[j] * p)
		}
	}
}
