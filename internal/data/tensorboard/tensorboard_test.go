package tensorboard

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
	"testing"
)

// The expected bytes are from the tensorboard package: its masked_crc32c, and its Event message.
func TestRecordsAreTensorBoards(t *testing.T) {
	if got := binary.LittleEndian.Uint32(checked([]byte("123456789"))[9:]); got != 0xc78ab0e5 {
		t.Errorf("the checksum is %#x", got)
	}
	dir := t.TempDir()
	w, err := Create(dir, 300)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	if err := w.Scalars(300, map[string]float64{"b": -2, "a/x": 0.5}); err != nil {
		t.Fatal(err)
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "events.out.tfevents.*"))
	data, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"10001a0d627261696e2e4576656e743a32", "10ac023a020801",
		"10ac022a160a0a0a03612f78150000003f0a080a016215000000c0",
	} {
		size := int(binary.LittleEndian.Uint64(data))
		event := data[12 : 12+size]
		if !bytes.Equal(data[:16+size], append(checked(bytes.Clone(data[:8])), checked(bytes.Clone(event))...)) {
			t.Errorf("a record is framed as %x", data[:16+size])
		}
		if got := hex.EncodeToString(event[9:]); got != want { // the wall time comes first
			t.Errorf("got %s, want %s", got, want)
		}
		data = data[16+size:]
	}
}
