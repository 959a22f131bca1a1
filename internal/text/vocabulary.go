package text

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/text/toolcall"
)

// vocabulary holds the bytes of each id, with the file's decoder already applied.
type vocabulary struct {
	tokens []token // by id
	data   string
	decoding
}

type token struct {
	start, end uint32 // in vocabulary.data
	kind       tokenKind
	special    bool
	tag        bool // a parser of reasoning or of tool calls reads it
}

type tokenKind uint8

const (
	hole         tokenKind = iota
	wholeText              // valid UTF-8 that ends any run of fallback bytes
	rawBytes               // of a byte-level vocabulary: it may begin or end inside a character
	fallbackByte           // such as <0xE4>
)

// decoding is one of the two decoders that tokenizer.json may have.
type decoding struct {
	byteFallback bool   // otherwise byte-level
	spaceMark    string // what stands for a space under byteFallback
	stripSpace   bool   // the text loses one leading space
}

func parseDecoder(stage gjson.Result) (decoding, error) {
	steps := stages(stage, "decoders")
	var kinds []string
	for _, step := range steps {
		kinds = append(kinds, step.Get("type").Str)
	}
	switch shape := strings.Join(kinds, ", "); shape {
	case "ByteLevel":
		return decoding{}, nil
	case "Replace, ByteFallback, Fuse", "Replace, ByteFallback, Fuse, Strip":
	default:
		return decoding{}, unsupported("decoder [%s]", shape)
	}
	d := decoding{byteFallback: true, spaceMark: stringField(steps[0], "pattern.String"), stripSpace: len(steps) == 4}
	if d.spaceMark == "" || steps[0].Get("content").Str != " " {
		return d, unsupported("decoder Replace of anything but a string by a space")
	}
	if strip := steps[len(steps)-1]; d.stripSpace &&
		(strip.Get("content").Str != " " || strip.Get("start").Int() != 1 || strip.Get("stop").Int() != 0) {
		return d, unsupported("decoder Strip of anything but one leading space")
	}
	return d, nil
}

// appendToken appends the bytes of a token that the file spells as spelling.
func (d decoding) appendToken(dst []byte, spelling string) ([]byte, tokenKind) {
	if !d.byteFallback {
		dst, _ = appendSpelled(dst, spelling)
		return dst, rawBytes
	}
	if len(spelling) == len("<0x00>") && strings.HasPrefix(spelling, "<0x") && spelling[5] == '>' {
		if b, err := strconv.ParseUint(spelling[3:5], 16, 8); err == nil {
			return append(dst, byte(b)), fallbackByte
		}
	}
	return append(dst, strings.ReplaceAll(spelling, d.spaceMark, " ")...), wholeText
}

func newVocabulary(decoder gjson.Result, ids map[string]int32, added []addedToken) (v vocabulary, err error) {
	v.decoding, err = parseDecoder(decoder)
	if err != nil {
		return v, err
	}
	var size int32
	for _, id := range ids {
		size = max(size, id+1)
	}
	for _, a := range added {
		size = max(size, a.id+1)
	}
	v.tokens = make([]token, size)

	var data []byte
	put := func(id int32, spelling string, special bool) {
		t := token{start: uint32(len(data)), special: special, tag: toolcall.IsTag(spelling)}
		data, t.kind = v.appendToken(data, spelling)
		t.end = uint32(len(data))
		v.tokens[id] = t
	}
	for spelling, id := range ids {
		if v.tokens[id].kind != hole {
			return v, fmt.Errorf("model.vocab gives the id %d to two tokens; give each its own", id)
		}
		put(id, spelling, false)
	}
	for _, a := range added {
		put(a.id, a.content, a.special)
	}
	v.data = string(data)
	return v, nil
}

// token returns a hole for an id that is out of range.
func (v *vocabulary) token(id int32) token {
	if id < 0 || int(id) >= len(v.tokens) {
		return token{}
	}
	return v.tokens[id]
}

func (v *vocabulary) bytes(t token) string { return v.data[t.start:t.end] }
