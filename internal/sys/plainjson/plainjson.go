// Package plainjson encodes JSON without encoding/json's HTML escapes, so that tags such as <think> stay readable.
package plainjson

import (
	"bytes"
	"encoding/json"
)

// Lines encodes rows as JSONL: one line for each row.
func Lines[Row any](rows ...Row) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for _, row := range rows {
		if err := encoder.Encode(row); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

// Quote encodes text as a JSON string.
func Quote(text string) string {
	line, _ := Lines(text) // every string has a JSON form
	return string(line[:len(line)-1])
}
