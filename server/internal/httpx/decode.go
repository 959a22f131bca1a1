package httpx

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"github.com/valyala/fasthttp"

	"treepo/internal/options"
	"treepo/sampling"
)

const (
	// maxDepth bounds the nesting of a body.
	maxDepth = 64
	// maxValues bounds a body's strings, lists and objects, and maxItems the items of one list or object.
	// A decoded value takes many times the memory of its text.
	maxValues, maxItems = 1 << 21, 1 << 22
)

// DecodeJSON reads a body into request, which holds the defaults. other decides on the fields that request lacks.
func DecodeJSON(body []byte, request any, other options.Other) error {
	if err := CheckShape(body); err != nil {
		return err
	}
	// encoding/json would replace the bad bytes, and so silently change the prompt.
	if !utf8.Valid(body) {
		return badBody("the body is not UTF-8; send JSON in UTF-8, uncompressed")
	}
	err := options.Of(request).DecodeJSON(bytes.TrimPrefix(body, []byte("\ufeff")), other)
	if _, named := errors.AsType[*sampling.FieldError](err); err == nil || named {
		return err
	}
	return badBody("the body must be a JSON object: %v", err)
}

// DecodeQuery reads the URL's query into q, which holds the defaults.
func DecodeQuery(c *fasthttp.RequestCtx, q any) error {
	set := options.Of(q)
	for name, value := range c.QueryArgs().All() {
		if err := set.SetText(string(name), string(value)); err != nil {
			return err
		}
	}
	return nil
}

// CheckShape refuses JSON that nests too deeply or holds too many values to be decoded in bounded memory.
func CheckShape(text []byte) error {
	var items [maxDepth + 1]int // so far, at each depth
	depth, values, quoted := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '\\':
			i++
		case b == '"' && quoted:
			quoted = false
		case quoted:
		case b == '"':
			quoted = true
			values++
		case (b == '[' || b == '{') && depth == maxDepth:
			return badBody("the body nests more than %d deep; flatten it", maxDepth)
		case b == '[' || b == '{':
			depth++
			values++
			items[depth] = 1
		case b == ']' || b == '}':
			depth = max(0, depth-1)
		case b == ',':
			items[depth]++
		}
		if values > maxValues || items[depth] > maxItems {
			return badBody("the body has over %d strings, lists and objects, or a list of over %d items; split the batch",
				maxValues, maxItems)
		}
	}
	return nil
}

func badBody(format string, args ...any) error {
	return Errorf(fasthttp.StatusBadRequest, format, args...)
}
