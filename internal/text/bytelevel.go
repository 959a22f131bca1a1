package text

// A byte-level vocabulary spells each byte as one printable character. The
// printable bytes of Latin-1 stand for themselves; the other 68, in order, are
// spelled from U+0100 on.

// byteOf returns the byte that r spells.
func byteOf(r rune) (byte, bool) {
	switch {
	case '!' <= r && r <= '~', '¡' <= r && r <= 'ÿ' && r != 0xAD:
		return byte(r), true
	case 0x100 <= r && r <= 0x120:
		return byte(r - 0x100), true
	case 0x121 <= r && r <= 0x142:
		return byte(r - 0x121 + 0x7F), true
	case r == 0x143:
		return 0xAD, true
	}
	return 0, false
}

// appendSpelled appends the bytes that token spells. If token has a character
// that spells none, it appends token itself and reports false.
func appendSpelled(dst []byte, token string) ([]byte, bool) {
	start := len(dst)
	for _, r := range token {
		b, ok := byteOf(r)
		if !ok {
			return append(dst[:start], token...), false
		}
		dst = append(dst, b)
	}
	return dst, true
}
