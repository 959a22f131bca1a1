package engine

import (
	"treepo/internal/text"
	"treepo/tree"
)

// NodeSpeller returns [Engine.Spell] for the nodes of one tree. A character whose bytes lie in several nodes
// belongs to the token that completes it, so the function must get each node after its parent.
func (e *Engine) NodeSpeller() func(tree.Node) []string {
	after := map[int]text.Decoder{} // by node
	return func(n tree.Node) []string {
		decoder := e.runner.Tokenizer.NewDecoder(false, true)
		if n.Parent != nil {
			decoder = after[*n.Parent]
		}
		pieces := make([]string, len(n.TokenIDs))
		for i, id := range n.TokenIDs {
			pieces[i] = string(decoder.Append(nil, id))
		}
		after[n.ID] = decoder
		return pieces
	}
}

// startSpeller brings a decode's speller to the end of the path that it starts from.
func (d *decode) startSpeller() {
	d.speller = d.request.rules.tokenizer.NewDecoder(false, true)
	var piece []byte
	for _, id := range d.path.response() {
		piece = d.speller.Append(piece[:0], id)
	}
}
