package engine

import (
	"errors"
	"io"

	"treepo/tree"
)

// Replay returns the stream that [Engine.StreamGenerate] would give a request of one prompt and one answer, had it
// drawn the given tokens. It uses no device, so the tokens may come from a replica while this engine sleeps.
func (e *Engine) Replay(r GenerateRequest, drawn tree.Draws) (*Stream[GenerateEvent], error) {
	if len(r.Prompts) != 1 || r.N != 1 || r.MaxTokens == 0 {
		return nil, errors.New("only one answer can be replayed; give one prompt, N = 1, and MaxTokens other than 0")
	}
	req, err := e.generateRequest(r)
	if err != nil {
		return nil, err
	}
	g := req.groups[0]
	g.resumed, g.forks = []tree.Draws{drawn}, map[int]*fork{tree.Prompt: {path: newPath(req.rules, g.prompt)}}
	if err := checkDraws(g.resumed, r.SumPiSquared, e.HasToken); err != nil {
		return nil, err
	}
	d := &decode{group: g, branches: []tree.Branch{{Parent: tree.Prompt, End: g.budget}}}
	if _, err := d.replay(); err != nil {
		return nil, err
	}
	if !d.ended {
		return nil, badResume("the answer has not ended after its %d tokens", len(drawn.TokenIDs))
	}
	done := report{weightVersion: e.Stats().WeightVersion, end: io.EOF}
	return &Stream[GenerateEvent]{cancel: func() {}, events: *req.answers, report: done}, nil
}
