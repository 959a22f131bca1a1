package text

import "unicode/utf8"

const replacement = "\uFFFD"

// Decode returns the text of ids. Unknown ids print nothing.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	d := t.NewDecoder(skipSpecial, false)
	text := make([]byte, 0, 4*len(ids))
	for i, id := range ids {
		// Hugging Face replaces every byte of an invalid run of fallback bytes,
		// the whole characters at its start too. Only a look ahead can do that.
		if !d.inRun && d.visible(id).kind == fallbackByte {
			d.spoiled = !d.validRun(ids[i:])
		}
		text = d.Append(text, id)
	}
	return string(d.Flush(text))
}

// DecodePieces decodes a response token by token: it returns the text that each id completes.
func (t *Tokenizer) DecodePieces(ids []int32, skipSpecial bool) []string {
	decoder := t.NewDecoder(skipSpecial, true)
	return decoder.Pieces(ids)
}

// A NodeDecoder is [Tokenizer.DecodePieces], special tokens included, for the nodes of one tree. A character
// whose bytes lie in several nodes belongs to the token that completes it, so each node must come after its parent.
type NodeDecoder func(id int, parent *int, ids []int32) []string

// NewNodeDecoder returns the decoder of a new tree.
func (t *Tokenizer) NewNodeDecoder() NodeDecoder {
	after := map[int]Decoder{} // by node
	return func(id int, parent *int, ids []int32) []string {
		decoder := t.NewDecoder(false, true)
		if parent != nil {
			decoder = after[*parent]
		}
		pieces := decoder.Pieces(ids)
		after[id] = decoder
		return pieces
	}
}

// Pieces feeds the decoder some ids, and returns the text that each completes.
func (d *Decoder) Pieces(ids []int32) []string {
	pieces := make([]string, len(ids))
	for i, id := range ids {
		pieces[i] = string(d.Append(nil, id))
	}
	return pieces
}

// Decoder is an incremental detokenizer. It is a plain value, so a fork can copy it and go on independently.
//
// Its output, joined, equals Decode's, with one exception in byte-fallback
// vocabularies: when a run of byte tokens turns out to be invalid, the whole
// characters that opened it have already been given out, and stay.
type Decoder struct {
	vocab       *vocabulary
	held        [utf8.UTFMax]byte // the start of a character
	nHeld       uint8
	skipSpecial bool
	keepTags    bool
	stripSpace  bool // nothing has been given out, and a leading space is to be dropped
	inRun       bool // the last token was a fallback byte
	spoiled     bool // and its run is not valid UTF-8
}

// NewDecoder returns a decoder at the start of a text. continuing says that the
// text follows a prompt, so the leading space that Llama 2 would drop is kept.
func (t *Tokenizer) NewDecoder(skipSpecial, continuing bool) Decoder {
	return Decoder{vocab: &t.vocab, skipSpecial: skipSpecial, stripSpace: t.vocab.stripSpace && !continuing}
}

// KeepingTags returns a decoder that keeps the tags of reasoning and of tool calls even where they are special tokens.
func (d Decoder) KeepingTags() Decoder {
	d.keepTags = true
	return d
}

// Append appends the text that id completes: always whole, valid UTF-8. It
// holds back an incomplete character, and writes U+FFFD for invalid bytes.
func (d *Decoder) Append(dst []byte, id int32) []byte {
	start := len(dst)
	token := d.visible(id)
	bytes := d.vocab.bytes(token)
	switch token.kind {
	case hole:
	case wholeText:
		dst = append(d.Flush(dst), bytes...)
	case fallbackByte:
		dst = d.appendFallbackByte(dst, bytes[0])
	case rawBytes:
		dst = d.appendRawBytes(dst, bytes)
	}
	if d.stripSpace && len(dst) > start {
		d.stripSpace = false
		if dst[start] == ' ' {
			dst = append(dst[:start], dst[start+1:]...)
		}
	}
	return dst
}

// Flush appends what is held back, as U+FFFD.
func (d *Decoder) Flush(dst []byte) []byte {
	marks := d.nHeld
	if !d.vocab.byteFallback {
		marks = min(marks, 1)
	}
	for range marks {
		dst = append(dst, replacement...)
		d.stripSpace = false
	}
	d.nHeld, d.inRun, d.spoiled = 0, false, false
	return dst
}

// visible returns id's token, or a hole if it is skipped.
func (d *Decoder) visible(id int32) token {
	if t := d.vocab.token(id); !t.special || !d.skipSpecial || d.keepTags && t.tag {
		return t
	}
	return token{}
}

// appendRawBytes writes one U+FFFD for each longest start of a character that
// is not completed, as the Unicode standard recommends and Rust does.
func (d *Decoder) appendRawBytes(dst []byte, bytes string) []byte {
	if d.nHeld == 0 && utf8.ValidString(bytes) {
		return append(dst, bytes...)
	}
	for i := range len(bytes) {
		var ok bool
		dst, ok = d.feed(dst, bytes[i])
		if !ok && d.nHeld > 0 {
			dst, ok = d.feed(d.Flush(dst), bytes[i])
		}
		if !ok {
			dst = append(dst, replacement...)
		}
	}
	return dst
}

// appendFallbackByte writes one U+FFFD for each byte from a run's fault to its end.
func (d *Decoder) appendFallbackByte(dst []byte, b byte) []byte {
	ok := false
	if !d.spoiled {
		dst, ok = d.feed(dst, b)
	}
	if !ok {
		dst = append(d.Flush(dst), replacement...)
	}
	d.inRun, d.spoiled = true, !ok
	return dst
}

// feed adds b to the held bytes, and appends them if they are now a character.
// If b cannot follow them, it changes nothing and reports false.
func (d *Decoder) feed(dst []byte, b byte) ([]byte, bool) {
	d.held[d.nHeld] = b
	char := d.held[:d.nHeld+1]
	switch {
	case !utf8.FullRune(char):
		d.nHeld++
		return dst, true
	case !utf8.Valid(char):
		return dst, false
	}
	d.nHeld = 0
	return append(dst, char...), true
}

// validRun reports whether the fallback bytes that open ids are valid UTF-8.
func (d *Decoder) validRun(ids []int32) bool {
	var run []byte
	for _, id := range ids {
		token := d.visible(id)
		if token.kind == wholeText {
			break
		}
		run = append(run, d.vocab.bytes(token)...)
	}
	return utf8.Valid(run)
}
