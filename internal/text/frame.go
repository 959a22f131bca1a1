package text

import (
	"fmt"

	"github.com/tidwall/gjson"
)

// frame is the special tokens that the post-processor puts around a text.
type frame struct{ before, after []int32 }

func parsePostProcessor(stage gjson.Result, has func(id int32) bool) (f frame, err error) {
	framed := false
	for _, step := range stages(stage, "processors") {
		switch kind := step.Get("type").Str; {
		case kind == "ByteLevel": // changes only offsets
		case kind != "TemplateProcessing":
			return f, unsupported("post_processor %q", kind)
		case framed:
			return f, unsupported("a second post_processor TemplateProcessing")
		default:
			framed = true
			f, err = parseFrame(step, has)
			if err != nil {
				return f, err
			}
		}
	}
	return f, nil
}

func parseFrame(template gjson.Result, has func(id int32) bool) (frame, error) {
	var f frame
	side, texts := &f.before, 0
	specials := template.Get("special_tokens").Map()
	for _, item := range template.Get("single").Array() {
		if item.Get("Sequence").Exists() {
			side = &f.after
			texts++
			continue
		}
		name := item.Get("SpecialToken.id").Str
		ids := specials[name].Get("ids").Array()
		if len(ids) == 0 {
			return f, fmt.Errorf("post_processor adds %q but gives it no id; list it under special_tokens", name)
		}
		for _, id := range ids {
			if !has(int32(id.Int())) {
				return f, fmt.Errorf("post_processor adds %q as id %s, which is no token; correct its special_tokens",
					name, id.Raw)
			}
			*side = append(*side, int32(id.Int()))
		}
	}
	if texts != 1 {
		return f, unsupported("post_processor TemplateProcessing that holds the text %d times", texts)
	}
	return f, nil
}
