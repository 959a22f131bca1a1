package tree

import (
	"strings"

	"treepo/internal/text/boxed"
)

// finishReason returns the reason for which a path ends at its last node, if it does.
func (p *treePO) finishReason(n *node) FinishReason {
	o, s := &p.options, &n.segment
	switch {
	case n.forced && n.length() < p.forceAt()+p.tagTokens:
		return "" // in the middle of the tag
	case o.RepetitionESPolicy == repetitionFirst && repeats(s.Text):
		return Repetition
	case n.answer != "" && (o.BoxedEOSPolicy == answerEnds || s.End != ""):
		return Answer
	case s.End != "":
		return s.End
	case n.length() == o.MaxTokens:
		return Length
	case n.Depth == o.MaxDepth:
		return MaxDepth
	case o.RepetitionESPolicy == repetitionLast && repeats(s.Text):
		return Repetition
	}
	return ""
}

// findAnswer returns the answer of the path to n followed by more text, or "".
func (p *treePO) findAnswer(n *node, more string) string {
	// Only the last character of a box or a tag can change the answer, so most nodes need not read their path.
	detector := p.options.AnswerDetector
	if detector == detectBoxed && strings.Contains(more, "}") || detector == detectTags && strings.Contains(more, ">") {
		return p.options.answerIn(n.textWith(more))
	}
	return n.answer
}

// answerIn returns what the detector finds in a text, or "".
func (o *Options) answerIn(text string) (answer string) {
	switch o.AnswerDetector {
	case detectBoxed:
		answer, _ = boxed.Last(text)
	case detectTags:
		answer = boxed.LastTagged(text)
	}
	return strings.TrimSpace(answer)
}

// A text repeats if some run of repeatRun code points starts at repeatCount
// offsets or more. The runs may overlap.
const (
	repeatRun   = 32
	repeatCount = 8
)

func repeats(text string) bool {
	bounds := make([]int, 0, len(text)+1)
	for offset := range text {
		bounds = append(bounds, offset)
	}
	bounds = append(bounds, len(text))
	seen := make(map[string]int, max(0, len(bounds)-repeatRun))
	for i := repeatRun; i < len(bounds); i++ {
		run := text[bounds[i-repeatRun]:bounds[i]]
		seen[run]++
		if seen[run] == repeatCount {
			return true
		}
	}
	return false
}

func (p *treePO) forceAt() int {
	if p.options.ForceAnswerRemainingToken == 0 {
		return -1
	}
	return p.options.Budget() - p.options.ForceAnswerRemainingToken
}
