package ram

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Bytes is a size that text gives as a number with an optional unit, such as 2GiB or 500MB.
type Bytes int64

// UnmarshalText reads a size. K, M, G and T count in thousands; Ki, Mi, Gi and Ti in 1,024s.
func (b *Bytes) UnmarshalText(text []byte) error {
	s := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), "b")
	s, binary := strings.CutSuffix(s, "i")
	step, unit := 1000.0, 1.0
	if binary {
		step = 1024
	}
	for i, prefix := range []string{"k", "m", "g", "t"} {
		if number, ok := strings.CutSuffix(s, prefix); ok {
			s, unit = number, math.Pow(step, float64(i+1))
			break
		}
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
	if err != nil || !(n >= 0 && n*unit < 1<<62) || binary && unit == 1 {
		return fmt.Errorf("%q is not a size; write one such as 2GiB or 512MB", text)
	}
	*b = Bytes(n * unit)
	return nil
}

// UnmarshalJSON reads a size from a string or a number of bytes.
func (b *Bytes) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return b.UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}

// String gives the size in the largest binary unit that leaves at least 1.
func (b Bytes) String() string {
	n, units := float64(b), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for n >= 1024 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return strconv.FormatFloat(n, 'g', 4, 64) + units[0]
}
