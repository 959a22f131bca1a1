package server

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"

	"treepo/engine"
	"treepo/sampling"
)

// checkRepeatedExperts bounds the memory of a request whose answers each hold a copy of their prompt's experts.
func checkRepeatedExperts(r engine.GenerateRequest, model engine.Info) error {
	if !r.RoutedExperts || r.RoutedExpertsPromptStart < 0 { // the engine refuses that start
		return nil
	}
	tokens := 0
	for _, prompt := range r.Prompts {
		tokens += max(0, len(prompt)-r.RoutedExpertsPromptStart)
	}
	repeated := float64(tokens) * float64(r.N-1) * float64(model.Layers*model.ExpertsPerToken)
	if repeated > maxRepeatedExperts {
		return sampling.Invalid("n", "is %d, so the response would repeat %.0f routed experts of the prompts, "+
			"over the limit of %d; lower it, split the batch, or leave the prompt out with routed_experts_prompt_start",
			r.N, repeated, maxRepeatedExperts)
	}
	return nil
}

// maxRepeatedInAnswers returns how many tokens a request's answers may have in common, or 0 for any number.
func maxRepeatedInAnswers(r engine.GenerateRequest, model engine.Info, streamed bool) int {
	switch perToken := model.Layers * model.ExpertsPerToken; {
	case r.RoutedExperts && perToken > 0: // they all come with an answer's last piece, even in a stream
		return min(maxRepeatedInResponse, maxRepeatedExperts/perToken)
	case streamed:
		return 0
	}
	return maxRepeatedInResponse
}

// encodeExperts returns an answer's routed experts as vLLM sends them: a NumPy file of [token][layer][top k],
// in base64. An id takes one byte if it can.
func encodeExperts(ids []uint16, model engine.Info) string {
	const magic, align = "\x93NUMPY\x01\x00", 64
	narrow, dtype := model.Experts <= 256, "<u2"
	if narrow {
		dtype = "|u1"
	}
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%d, %d, %d), }",
		dtype, len(ids)/(model.Layers*model.ExpertsPerToken), model.Layers, model.ExpertsPerToken)
	header += strings.Repeat(" ", align-1-(len(magic)+2+len(header))%align) + "\n"
	file := append(binary.LittleEndian.AppendUint16([]byte(magic), uint16(len(header))), header...)
	for _, id := range ids {
		file = append(file, byte(id))
		if !narrow {
			file = append(file, byte(id>>8))
		}
	}
	return base64.StdEncoding.EncodeToString(file)
}
