package maths

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func each(lines, sign string, check func(a, b string)) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		a, b, _ := strings.Cut(line, sign)
		check(a, b)
		check(b, a)
	}
}

func TestEqual(t *testing.T) {
	each(`
		1\,000 == 10^3
		1 1/2 == 1.5
		（１２，−３） == (12,-3)
		2^10 == 1024
		4.5e3 == 4500
		2e+1 == 1+2e
		sqrt(8) == 2√2
		\sqrt[3]{-8} == -2
		\sqrt{-4} == 2i
		e^{i\pi} == -1
		\sin\pi == 0
		\sin 30^\circ == \frac12
		\sin^2 x + \cos^2 x == 1
		\sin 2x == 2\sin x\cos x
		\tan^{-1} 1 == \frac{\pi}{4}
		\arccos 0 == \arcsin 1
		\log 1000 == \log_2 8
		\frac{\ln 6}{\ln 2} == 1+\log_{2}{3}
		\sqrt{x^2} == x
		|3-4i| == 5
		\binom{n}{2} == \frac{n(n-1)}{2}
		(n+1)! == (n+1) \cdot n!
		(-1)^{2025} == -1
		2^{2005} == 2 \cdot 4^{1002}
		9^{9^{9}} == 9^{9^{9}}
		x_1 + \theta == \theta + x_{1}
		xyz == zyx
		Yes == \textbf{yes}
		12 square feet == 12
		5 \text{ m}/\text{s}^2 == 5
		\text{42} == 42.0
		f(x) = 2x == x+x
		(x, y) = (1, 2) == (1,2)
		x = 1 \text{ or } x = 2 == 2, 1
		x = \pm 2 == \{-2, 2\}
		(\pm 1, \mp 2) == (1,-2), (-1,2)
		1 < x \le 2 == (1, 2]
		x \ge 3 == [3, \infty)
		x + y > 1 == 2 < 2y + 2x
		\mathbb{R} == (-\infty, \infty)
		\emptyset == \{\}
		\lfloor n/2 \rfloor == \left\lfloor\frac{n}{2}\right\rfloor
		\lfloor n/2 \rfloor == \lceil (n-1)/2 \rceil
		2\lfloor \log_2 8 \rfloor == ⌈5.5⌉
		\lfloor -\sqrt2 \rfloor == -2
		floor(x) + 1 == \lfloor x + 1 \rfloor
		|x+1| == |-1-x|
		|xy| == |x| |y|
		\sqrt{x^2} == |x|
		x<1 \text{ or } x>4 == (-\infty,1)\cup(4,\infty)
		x \ge 4, x = 1 == x \in \{1\} \cup [4, \infty)
		(0,1) \text{ or } (2,3) == (2,3) \cup (0,1)
		x \le 4 \text{ and } x > 1 == (1, 4]
		1, 2, and 3 == 3, 2, 1
		x = 1 \text{ and } x = 2 == 1, 2
		4:30 \text{ p.m.} == 4:30\text{ p.m.}`, "==", func(a, b string) {
		if equal, err := Equal(a, b); !equal || err != nil {
			t.Errorf("%s differs from %s: %v", a, b, err)
		}
	})
}

func TestUnequal(t *testing.T) {
	each(`
		\pi != 3.14159265358979323846264338327950288419716939937510
		(10^{300}\pi + 5) - 10^{300}\pi != 7
		\sin\pi != 10^{-200}
		10^{-100}\sqrt2 != 0
		\sqrt2 + 10^{-50} != \sqrt2
		\frac10 != \frac10
		\tan\frac{\pi}{2} != \tan\frac{\pi}{2}
		|x-5| != 5-x
		|a-b| != a-b
		|x+1| != x+1
		|x+1000| != x+1000
		|xy| != xy
		\ln|x| != \ln x
		\lfloor n/2 \rfloor != n/2
		\lfloor n/2 \rfloor != \lceil n/2 \rceil
		\lfloor k/3 \rfloor != \lfloor (k+1)/3 \rfloor
		\lfloor n/100 \rfloor != 0
		\lfloor x \rfloor != x
		x \le 1 \text{ or } x>4 != (-\infty,1)\cup(4,\infty)
		x<1 \text{ and } x>4 != (-\infty,1)\cup(4,\infty)
		x<1 \text{ or } y>4 != (-\infty,1)\cup(4,\infty)
		x>1 \text{ or } x<4 != (1,4)
		5!! != (5!)!
		1 1/2 != 11/2
		1 2 != 12
		1 2 != 2
		1,1,2 != 1,2
		(1,2) != 1,2
		42 \text{ or 43} != 42
		net != ten
		52_8 != 52_9
		x = 5 != y = 5
		1 = 2 != 3 = 5
		x = x != y = 2x
		1 = 2 != 0x + 3 = 5
		x + y > 1 != x + y < 1
		x < 2 != (-\infty, 2]
		2500\% != 25\%
		(1,2)+(3,4) != 4
		\text{} != 0`, "!=", func(a, b string) {
		if equal, _ := Equal(a, b); equal {
			t.Errorf("%s equals %s", a, b)
		}
	})
}

func expect(t *testing.T, same, different string) {
	t.Helper()
	for sign, lines := range map[string]string{"==": same, "!=": different} {
		each(lines, sign, func(a, b string) {
			if equal, err := Equal(a, b); equal != (sign == "==") || err != nil {
				t.Errorf("%s %s %s does not hold (%v)", strings.TrimSpace(a), sign, strings.TrimSpace(b), err)
			}
		})
	}
}

func TestUnitsOnBothSidesMustAgree(t *testing.T) {
	expect(t, `
		5 \text{ cm} == 5
		5 \text{ cm} == 5.0 \mathrm{~cm}
		5 \text{ cm} == 5 centimetres
		5 \text{ cm} == \text{5 Centimeters}
		5 == \text{5 cm}
		864 \mbox{ inches}^2 == 864 \text{ sq. in.}
		15 \text{ cm²} == 15 \text{ centimeters squared}
		15 \text{ cm}^2 == 15 \text{ square units}
		9.8 \mathrm{m/s^2} == 9.8 \text{ m}\cdot\text{s}^{-2}
		9.8 \frac{\text{m}}{\text{s}^2} == 9.8 \text{ meters per second squared}
		60 \text{ mph} == 60 \text{ miles per hour}
		2 \text{ hrs} == 2 hours
		\$5 == 5 \text{ dollars}
		\$5 == \$5 \text{ USD}
		\$15 == \$15/\text{hour}
		-\$5 == -5
		90^\circ == 90 \text{ degrees}
		20^\circ\text{C} == 20 \text{ degrees Celsius}
		20^\circ\text{C} == 20^\circ
		25\% == 25 \text{ percent}
		5 \text{ km east} == 5 \text{ km}
		12 \text{ ways} == 12 \text{ arrangements}
		5 \text{ in total} == 5 \text{ cm}
		\pm 2 \text{ m} == 2 \text{ m}, -2 \text{ m}`, `
		5 \text{ cm} != 5 \text{ m}
		5 cm != 5 km
		\text{5 cm} != 5 \text{ m}
		5 \text{ cm} != 5 \text{ kg}
		5 \text{ cm} != 5 \text{ cm}^2
		5 \text{ square feet} != 5 \text{ cubic feet}
		5 \text{ m} != 5 \text{ m/s}
		5 \mathrm{m/s} != 5 \mathrm{m/s^{2}}
		5 \text{ mW} != 5 \text{ MW}
		5 \text{ ms} != 5 \text{ m}
		5 \text{ hours} != 5 \text{ minutes}
		\$5 != 5 \text{ cents}
		\$5 != €5
		\$5 \text{ per day} != \$5 \text{ per hour}
		2^\circ != 2 \text{ radians}
		20^\circ\text{C} != 20^\circ\text{F}
		5 \text{ million} != 5 \text{ billion}
		4 \text{ a.m.} != 4 \text{ PM}
		5 \text{ km east} != 5 \text{ km west}
		10\% \text{ profit} != 10\% \text{ loss}
		x = 5 \text{ cm} != x = 5 \text{ m}
		x = 5 \text{ cm} != (5) \text{ m}
		x > 5 \text{ cm} != 5 \text{ m} < x
		\pm 2 \text{ cm} != \pm 2 \text{ m}
		(1 \text{ m}, 2 \text{ s}) != (1 \text{ s}, 2 \text{ m})`)
}

func TestAChoiceWithItsOptionEqualsEitherPart(t *testing.T) {
	for _, both := range []string{
		`\textbf{(B) }12`, `\textbf{(B)}\ 12`, `\text{(B) 12}`, `\mathrm{(B) \ } 12`, `(B) 12`, `(B)12`, `B) 12`,
		`B. 12`, `\text{B: }12`, `(\text{B})\ 12`, `\textbf{B}. 12`, `\mathbf{(B)}~12`, `\text{(b) } 12`,
		`12 \text{ (B)}`, `12\ (B)`, `\textbf{(B) }\frac{24}{2} \text{ cm}`, `\text{(B) 12 cm}`,
	} {
		lines := func(sign string, others ...string) string {
			return both + sign + strings.Join(others, "\n"+both+sign)
		}
		expect(t, lines("==", "B", `\text{(B)}`, "12", "12.0", "(B) 12"),
			lines("!=", "C", `\text{(C)}`, "13", "(C) 12", "(B) 13", `12 \text{ (C)}`))
	}
	expect(t, `
		\textbf{(E) }\text{none of these} == \text{None of these}
		\text{(E) none of these} == E
		\textbf{(A) } -3 == -3
		\textbf{(D) } (1, 2) == D
		\textbf{(C) } f(a) == C
		(A)(x+1) == Ax + A`, `
		\text{(B) or (C)} != B
		\text{(B) or C} != B
		(B) C != B
		(A), (B) != B
		(A) \text{ or } (B) != B
		(B) 12, (C) 13 != B
		(B) 12 \text{ or } C != B
		(B) 12 \text{ or } 13 != 12
		(A)(x+1) != x+1
		(A) + 1 != A
		A:B != A
		P(A) != A
		\textbf{(B) }12 \text{ cm} != 12 \text{ m}`)
}

func TestOneObjectInAnySpelling(t *testing.T) {
	expect(t, `
		\left(\begin{array}{cc}1&2\\3&4\end{array}\right) == \begin{pmatrix}1&2\\3&4\end{pmatrix}
		\left[\begin{array}{@{}r|r@{}}1&2\\[2pt]3&4\\\end{array}\right] == \begin{bmatrix}1&2\\3&4\end{bmatrix}
		\bigl(\begin{smallmatrix}1&2\\3&4\end{smallmatrix}\bigr) == \pmatrix{1&2\cr 3&\frac{8}{2}}
		\left(\begin{matrix}1\\2\end{matrix}\right) == \begin{pmatrix*}[r]1\\2\end{pmatrix*}
		A = \left(\begin{array}{c}{1}\\{2}\end{array}\right) == \begin{pmatrix}1\\2\end{pmatrix}
		\left\{\begin{array}{l}x=1\\y=2\end{array}\right. == \begin{cases}y=2,\\x=1\end{cases}
		\begin{aligned}x&=1\\y&=2\end{aligned} == x=1, y=2
		{x+1 \over 2} == \nicefrac{x+1}{2}
		{5 \choose 2} == 10
		1½ == 1.5
		0.\dot{3} == \frac13
		0.\dot{1}4285\dot{7} == \frac17
		\lbrack 0, 1 \rparen == [0, 1)
		⟨1, 2⟩ == \langle 1, 2 \rangle
		2θ + \varphi == 2\theta + \phi
		\operatorname{arctan} 1 == \frac{\pi}{4}
		\textstyle\color{red}\hspace{1em}7 == \textsf{7}
		x \ne 1 == x \neq 1
		ℝ == (-\infty, \infty)`, `
		\left(\begin{array}{cc}1&3\\2&4\end{array}\right) != \begin{pmatrix}1&2\\3&4\end{pmatrix}
		\left|\begin{array}{cc}1&2\\3&4\end{array}\right| != \begin{pmatrix}1&2\\3&4\end{pmatrix}
		\begin{vmatrix}1&2\\3&4\end{vmatrix} != \begin{pmatrix}1&2\\3&4\end{pmatrix}
		\begin{cases}x=1\\y=2\end{cases} != x=2, y=1
		\begin{cases}x>1\\x<4\end{cases} != x>1 \text{ or } x<4
		{2 \over 1} != \frac12`)
}

func TestWorkIsBounded(t *testing.T) {
	for _, answer := range []string{
		"9^9^9^9", "(10^9)!", `e^{e^{e^{9}}}`, `\pi^{10^{15}}`, `2^{-10^{9}}`, strings.Repeat("1+", 5000) + "1",
		strings.Repeat(`\sin x+`, 250) + "1",
	} {
		equal, err := Equal(answer, "x")
		if equal || err != nil && !errors.Is(err, ErrTooHard) || err == nil && !strings.Contains(answer, "x") {
			t.Errorf("%.40s gives %v, %v", answer, equal, err)
		}
	}
}

// rewritten returns two spellings of one positive value.
func rewritten(rng *rand.Rand, depth int) (a, b string) {
	if depth == 0 {
		n := 1 + rng.IntN(9)
		leaves := [][2]string{
			{fmt.Sprint(n), fmt.Sprintf(`\frac{%d}{4}`, 4*n)}, {"x", "x"}, {`\pi`, `4\arctan 1`},
			{fmt.Sprint(n, ".5"), fmt.Sprint(n, `\tfrac12`)},
		}
		leaf := leaves[rng.IntN(len(leaves))]
		return leaf[0], leaf[1]
	}
	p, q := rewritten(rng, depth-1)
	r, s := rewritten(rng, rng.IntN(depth))
	rules := [][2]string{
		{"A+B", "(B)+(A)"}, {"(A)(B)", `(B) \cdot (A)`}, {`\frac{A}{B}`, "(A)(B)^{-1}"},
		{`\sqrt{(A)(B)}`, `\sqrt{A}\sqrt[4]{(B)^2}`},
		{"(A+B)^2", "(A)^2+2(A)(B)+(B)^2"}, {`\ln((1+A)(1+B))`, `\ln(1+A)+\ln(1+B)`},
	}
	rule := rules[rng.IntN(len(rules))]
	return strings.NewReplacer("A", p, "B", r).Replace(rule[0]), strings.NewReplacer("A", q, "B", s).Replace(rule[1])
}

func TestIdentitiesHoldAndTheLeastChangeBreaksThem(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		a, b := rewritten(rng, 1+rng.IntN(3))
		if equal, err := Equal(a, b); !equal {
			t.Errorf("%s differs from %s: %v", a, b, err)
		}
		if equal, _ := Equal(a, b+"+10^{-40}"); equal {
			t.Errorf("%s equals a little more than %s", a, b)
		}
	}
}

func FuzzEqual(f *testing.F) {
	f.Add(`\frac{1+\sqrt[3]{5}}{2}\pm 0.1\overline{6}`, `x \in (-\infty, 1,000] \cup \{3\%, 2i\}`)
	f.Add(`\begin{pmatrix} 1 & e^x \\ \log_2 3! & \binom42 \end{pmatrix}`, `\sin^{-1} 30^\circ \text{ cm}^2`)
	f.Add(`2|x|-y_1 \le \tan(\pi)`, `1 1/2 = 52_8^{-2} \arccos 2\frac12`)
	f.Add(`\textbf{(B) }\$5 \mathrm{m/s^2}`, `{1 \over 2} \text{ km east} \text{ (C)}`)
	f.Add(`\left\{\begin{array}{l}x&=0.\dot{3}\\y=2\end{array}\right.`, `\pmatrix{1\cr 2}`)
	f.Add("0 > 0", "0x > 0")
	f.Fuzz(func(t *testing.T, a, b string) {
		forth, err := Equal(a, b)
		if back, errBack := Equal(b, a); forth != back && err == nil && errBack == nil {
			t.Errorf("one way it is %t, and the other %t", forth, back)
		}
		standard := Standard(a)
		if standard == Standard(b) && standard != strings.Join(strings.Fields(a), " ") {
			if equal, err := Equal(standard, b); !equal && err == nil {
				t.Errorf("both have the spelling %s", standard)
			}
		}
	})
}
