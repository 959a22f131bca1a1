package toolcall

import "treepo/sampling"

type outputs = sampling.StructuredOutputs

func literal(text string) outputs { return outputs{Choice: []string{text}} }

func sequence(parts ...outputs) outputs { return outputs{Sequence: parts} }

// Constrain returns the texts that call one of the tools, or with several any number of them.
func (f Format) Constrain(tools []Tool, several bool) sampling.StructuredOutputs {
	var call outputs
	for _, t := range tools {
		arguments := outputs{JSON: t.Parameters, DisableAdditionalProperties: true}
		call.AnyOf = append(call.AnyOf, sequence(literal(f.head(t.Name)), arguments, literal("}")))
	}
	before, between, after := f.frame()
	if !several || f == Llama { // whose template refuses two
		return sequence(literal(before), call, literal(after))
	}
	more := sequence(literal(between), call)
	more.Repeat = true
	return sequence(literal(before), call, more, literal(after))
}

// AfterPreamble lets one sentence come before a JSON object, for a model that may also call a tool. One that is
// ready to answer wants to write prose. Were that barred, it would take the call for the next best thing, for ever.
func AfterPreamble(object sampling.StructuredOutputs) sampling.StructuredOutputs {
	return sequence(outputs{Regex: `(([^<{\s.!?:]|\.\d)([^<{\n.!?:]|\.\d){0,160}[.!?:]?\s{0,2})?`}, object)
}

// AfterReasoning lets a model think freely before it writes a constrained answer.
func (r Reasoning) AfterReasoning(answer sampling.StructuredOutputs) sampling.StructuredOutputs {
	rest := sequence(outputs{Until: closeThink}, outputs{Regex: `\n{0,2}`})
	switch r {
	case Begun:
		return sequence(rest, answer)
	case Possible:
		return sequence(outputs{AnyOf: []outputs{sequence(literal(openThink), rest), literal("")}}, answer)
	}
	return answer
}
