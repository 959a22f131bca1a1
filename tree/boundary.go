package tree

// The boundary rule says where segments end: every MaxTokenPerStep tokens, and at the budget.

// segmentEnd returns the position at which a segment that starts at start ends, unless its path ends first.
func (o *Options) segmentEnd(start int) int { return start + min(o.MaxTokenPerStep, o.Budget()-start) }

// wholeSegments returns how many segments of full length a path of so many tokens has.
func (o *Options) wholeSegments(tokens int) int { return tokens / o.MaxTokenPerStep }

// fits reports whether a segment is as long as the branch asks, or shorter because its path has ended.
func (b *Branch) fits(s *Segment) bool {
	count, room := len(s.TokenIDs), b.End-b.Start
	return count == room || count > 0 && count < room && s.End != ""
}
