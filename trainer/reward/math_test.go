package reward

import "testing"

func TestAnAnswerInTheWrongUnitIsWrongAndVotesApart(t *testing.T) {
	s, task := newScorer(t), taskOf("treepo/math", `5 \text{ cm}`)
	bare, right := verdict(t, s, task, `\boxed{5}`), verdict(t, s, task, `\boxed{5.0 \text{ centimeters}}`)
	wrong := verdict(t, s, task, `\boxed{5 \text{ m}}`)
	if bare.Score != 1 || right.Score != 1 || wrong.Score != 0 {
		t.Errorf("the scores are %v, %v and %v, want 1, 1 and 0", bare.Score, right.Score, wrong.Score)
	}
	if bare.Answer != right.Answer || wrong.Answer == right.Answer {
		t.Errorf("the votes are %q, %q and %q, want only the last to differ", bare.Answer, right.Answer, wrong.Answer)
	}
}
