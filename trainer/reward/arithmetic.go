package reward

import "math/big"

// A bracket is a sum of products that is being read.
type bracket struct {
	sum, product *big.Rat // the finished terms, and the factors of the open one; nil if there are none
	divide       bool     // the next factor is a divisor
	negate       bool     // an odd number of minus signs stands before it
}

// take folds in the next factor, and reports false for a division by zero.
func (b *bracket) take(factor *big.Rat) bool {
	if b.negate {
		factor.Neg(factor)
	}
	switch {
	case b.product == nil:
		b.product = factor
	case !b.divide:
		b.product.Mul(b.product, factor)
	case factor.Sign() == 0:
		return false
	default:
		b.product.Quo(b.product, factor)
	}
	b.negate = false
	return true
}

func (b *bracket) value() *big.Rat {
	if b.sum == nil {
		return b.product
	}
	return b.sum.Add(b.sum, b.product)
}

// evaluate returns the value of whole numbers joined by + - * /, signs and round
// brackets, with no blanks, or nil if the text is anything else. It does not
// recurse, so no depth of brackets can overflow the stack.
func evaluate(text string) *big.Rat {
	var open bracket
	var outer []bracket
	wantFactor := true
	for i := 0; i < len(text); i++ {
		var factor *big.Rat
		switch c := text[i]; {
		case wantFactor && isDigit(c):
			digits := digitsAt(text[i:])
			factor, _ = new(big.Rat).SetString(digits)
			i += len(digits) - 1
		case wantFactor && c == '(':
			outer, open = append(outer, open), bracket{}
		case wantFactor && (c == '+' || c == '-'):
			open.negate = open.negate != (c == '-')
		case wantFactor:
			return nil
		case c == '+' || c == '-':
			open, wantFactor = bracket{sum: open.value(), negate: c == '-'}, true
		case c == '*' || c == '/':
			open.divide, wantFactor = c == '/', true
		case c == ')' && len(outer) > 0:
			factor = open.value()
			open, outer = outer[len(outer)-1], outer[:len(outer)-1]
		default:
			return nil
		}
		if factor != nil {
			if !open.take(factor) {
				return nil
			}
			wantFactor = false
		}
	}
	if wantFactor || len(outer) > 0 {
		return nil
	}
	return open.value()
}
