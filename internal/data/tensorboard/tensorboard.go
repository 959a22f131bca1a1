// Package tensorboard writes scalars as TensorBoard's event files.
package tensorboard

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of the messages Event, SessionLog, Summary and Summary.Value.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	eventSessionLog  = 7

	sessionStatus = 1
	statusStart   = 1

	summaryValue = 1
	valueTag     = 1
	valueSimple  = 2
)

// A Writer appends to one event file.
type Writer struct{ file *os.File }

// Create starts a new file in dir. It tells TensorBoard to forget what older
// files there hold from firstStep on.
func Create(dir string, firstStep int) (*Writer, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	now := time.Now() // files are read in the order of their names
	name := fmt.Sprintf("events.out.tfevents.%d.%09d.treepo", now.Unix(), now.Nanosecond())
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	start := protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), statusStart)
	head := slices.Concat(event(0, eventFileVersion, []byte("brain.Event:2")), event(firstStep, eventSessionLog, start))
	if _, err := file.Write(head); err != nil {
		file.Close()
		return nil, err
	}
	return &Writer{file}, nil
}

// Scalars writes the values of one step.
func (w *Writer) Scalars(step int, values map[string]float64) error {
	var summary []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := protowire.AppendTag(appendField(nil, valueTag, []byte(name)), valueSimple, protowire.Fixed32Type)
		summary = appendField(summary, summaryValue,
			protowire.AppendFixed32(value, math.Float32bits(float32(values[name]))))
	}
	_, err := w.file.Write(event(step, eventSummary, summary))
	return err
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }

// event returns the record of an Event with one more field.
func event(step int, field protowire.Number, content []byte) []byte {
	e := protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type)
	e = protowire.AppendFixed64(e, math.Float64bits(float64(time.Now().UnixMicro())/1e6))
	e = protowire.AppendVarint(protowire.AppendTag(e, eventStep, protowire.VarintType), uint64(step))
	e = appendField(e, field, content)
	return slices.Concat(checked(binary.LittleEndian.AppendUint64(nil, uint64(len(e)))), checked(e))
}

func appendField(out []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, field, protowire.BytesType), content)
}

// checked appends TFRecord's masked CRC-32C.
func checked(data []byte) []byte {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(data, (sum>>15|sum<<17)+0xa282ead8)
}
