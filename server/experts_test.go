package server

import (
	"encoding/base64"
	"strings"
	"testing"

	"treepo/engine"
)

func TestOver256ExpertsTakeTwoBytesEach(t *testing.T) {
	model := engine.Info{Layers: 1, Experts: 300, ExpertsPerToken: 2}
	file, err := base64.StdEncoding.DecodeString(encodeExperts([]uint16{1, 299}, model))
	header, data, _ := strings.Cut(string(file), "\n")
	if err != nil || len(header)%64 != 63 || !strings.Contains(header, "'<u2'") ||
		!strings.Contains(header, "(1, 1, 2)") || data != "\x01\x00\x2b\x01" {
		t.Errorf("got %q, %v", file, err)
	}
}
