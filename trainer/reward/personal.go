package reward

import (
	"regexp"
	"slices"
	"strings"
)

// Each pattern's first group is the datum. A number must not be a part of a longer one, nor follow a decimal point.
var personal = []struct {
	what    string
	pattern *regexp.Regexp
	valid   func(datum string) bool // or nil
}{
	{"a mail address", regexp.MustCompile(`([\pL\pN][\pL\pN._%+-]*@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,})`), nil},
	{"a phone number", alone(`\+[1-9]\d{0,2}(?:[ .-]?\(?\d{1,4}\)?){2,5}`),
		func(n string) bool { return len(n) >= 10 && len(n) <= 15 }},
	{"a phone number",
		alone(`(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4}|0[1-9]\d{1,3}[ -]\d{3,4}[ -]?\d{3,4}`), nil},
	{"a card number", alone(`[2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}|3\d{3}[ -]\d{6}[ -]\d{4,5}`), passesLuhn},
	{"a US social security number", alone(`[0-8]\d\d-\d\d-\d{4}`), nil},
	{"a Chinese resident id", alone(`[1-9]\d{5}(?:19|20)\d{9}[\dXx]`), passesMod11},
	{"an IBAN", alone(`[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?`), passesMod97},
}

func alone(number string) *regexp.Regexp {
	return regexp.MustCompile(`(?:^|[^\w.]|\D\.)(` + number + `)\b`)
}

var separators = strings.NewReplacer(" ", "", "-", "", ".", "", "(", "", ")", "", "+", "")

// personalData says what kind a text holds, or returns "".
func personalData(text string) string {
	for _, kind := range personal {
		if slices.ContainsFunc(kind.pattern.FindAllStringSubmatch(text, -1), func(m []string) bool {
			return kind.valid == nil || kind.valid(separators.Replace(m[1]))
		}) {
			return "it has " + kind.what
		}
	}
	return ""
}

func passesLuhn(digits string) bool {
	sum := 0
	for i := range len(digits) {
		d := int(digits[len(digits)-1-i]-'0') << (i % 2)
		sum += d/10 + d%10
	}
	return sum%10 == 0
}

// passesMod11 is ISO 7064's MOD 11-2, in which X is 10.
func passesMod11(id string) bool {
	sum := 0
	for _, c := range []byte(id) {
		sum = (2*sum + min(int(c-'0'), 10)) % 11
	}
	return sum == 1
}

// passesMod97 is ISO 7064's MOD 97-10, with the country and the check digits last.
func passesMod97(iban string) bool {
	sum := 0
	for _, c := range []byte(iban[4:] + iban[:4]) {
		if isDigit(c) {
			sum = (10*sum + int(c-'0')) % 97
		} else {
			sum = (100*sum + int(c-'A') + 10) % 97
		}
	}
	return sum == 1
}
