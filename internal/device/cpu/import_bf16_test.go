//go:build !fullprecision

package cpu

import (
	"encoding/binary"
	"slices"
	"testing"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

func TestImportBF16AgreesWithImportOnEveryValue(t *testing.T) {
	const outputs, inputs = 13 * kernel.Block, 6 * kernel.Block
	const first = kernel.Block * inputs
	d, err := Open(2)
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	var raw []byte
	var values []float32
	for i := range outputs*inputs - first {
		term := kernel.Finite(kernel.Term(i * 40503)) // an odd factor visits them all
		raw = binary.LittleEndian.AppendUint16(raw, term)
		values = append(values, kernel.Widen(term))
	}
	want, _ := d.NewMatrix(outputs, inputs)
	got, _ := d.NewMatrix(outputs, inputs)
	d.Import(want, device.Served, first, values)
	if !d.ImportBF16(got, first, raw) {
		t.Fatal("whole panels were declined")
	}
	if d.ImportBF16(got, inputs, raw) || d.ImportBF16(got, 0, raw[:2*inputs]) {
		t.Error("a part of a panel was taken")
	}
	if !slices.Equal(got.(*matrix).data, want.(*matrix).data) {
		t.Error("the panels differ")
	}
}
