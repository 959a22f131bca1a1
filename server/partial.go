package server

import (
	"bytes"
	"encoding/json"

	"treepo/sampling"
	"treepo/server/internal/httpx"
	"treepo/tree"
)

// checkResumeSize refuses partials whose shared tokens would take too much memory once they are written out.
func checkResumeSize(partials []tree.Partial) error {
	left := maxRepeatedInResponse
	for _, p := range partials {
		for _, d := range p.Draws {
			if d.Shared > left {
				return sampling.Invalid("resume", "has trees that repeat over %d tokens; split the batch",
					maxRepeatedInResponse)
			}
			left -= max(d.Shared, 0)
		}
	}
	return nil
}

// checkResumable refuses to give a partial that the server could not take back. room is the number of bytes that a
// body has for it.
func checkResumable(p *tree.Partial, room int) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	// Python's json puts a space after each comma and colon.
	size := len(text) + bytes.Count(text, []byte(",")) + bytes.Count(text, []byte(":"))
	if size > room || httpx.CheckShape(text) != nil {
		return sampling.Invalid("pause_after", "gives a partial of %d bytes, which is too large for a request to "+
			"resume; lower max_width or max_tokens, grow the tree without a pause, or raise --max-request-size", size)
	}
	return nil
}
