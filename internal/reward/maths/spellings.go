package maths

import (
	"regexp"
	"strings"
)

// spellings maps each other spelling of a token to the one that the parser knows, or to "" if it means nothing.
var spellings = byWord(map[string]string{
	"": `$ ~ \, \; \: \! \> \quad \qquad \thinspace \enspace \space \left \right \mleft \mright \middle ` +
		`\big \Big \bigl \bigr \Bigl \Bigr \bigg \Bigg \biggl \biggr \Biggl \Biggr \displaystyle \textstyle ` +
		`\( \) \[ \] \mathbf \boldsymbol \bm \mathit \mathsf \rm \bf \underline \boxed \hline`,
	`\frac`:  `\dfrac \tfrac \cfrac \nicefrac \sfrac`,
	`\binom`: `\dbinom \tbinom`,
	`\text`:  `\mbox \hbox \textbf \textit \textrm \textsf \texttt \textup \textnormal \mathrm \operatorname`,
	"*":      `\cdot \cdotp \times \ast × · ⋅ ∗`,
	"/":      `\div ÷ ⁄`,
	"-":      `− –`,
	"%":      `\%`,
	"°":      `\degree \textdegree`,
	"|":      `\vert \lvert \rvert`,
	"<":      `\lt`, ">": `\gt`, "≤": `\le \leq \leqq \leqslant ⩽ ≦`, "≥": `\ge \geq \geqq \geqslant ⩾ ≧`,
	"≠": `\ne \neq`, `\$`: `\textdollar`, "€": `\euro`, "£": `\pounds`, `\\`: `\cr \newline`,
	`\pm`: `±`, `\mp`: `∓`, `\cup`: `∪ \bigcup`, `\in`: `∈`, `\infty`: `∞ inf infty infinity`, `\pi`: `π pi`,
	`\sqrt`: `√ sqrt`, "(": `\lparen`, ")": `\rparen`, "[": `\lbrack`, "]": `\rbrack`,
	`\{`: `\lbrace`, `\}`: `\rbrace`, `\langle`: `⟨`, `\rangle`: `⟩`, `\emptyset`: `\varnothing ∅`,
	",": `; or \lor \vee`, "and": `and \land \wedge`,
	`\lfloor`: `⌊`, `\rfloor`: `⌋`, `\lceil`: `⌈`, `\rceil`: `⌉`, `\floor`: "floor", `\ceil`: "ceil",
	`\sin`: "sin", `\cos`: "cos", `\tan`: "tan", `\cot`: "cot", `\csc`: "csc", `\arcsin`: "arcsin",
	`\arccos`: "arccos", `\arctan`: "arctan", `\ln`: "ln", `\log`: `log \lg`, `\exp`: "exp",
	`\alpha`: "α", `\beta`: "β", `\gamma`: "γ", `\delta`: "δ", `\epsilon`: "ε", `\theta`: "θ", `\lambda`: "λ",
	`\mu`: "μ", `\rho`: "ρ", `\sigma`: "σ", `\tau`: "τ", `\phi`: "φ ϕ", `\omega`: "ω",
})

// byWord inverts a map whose values are lists of words: it maps each word to its key.
func byWord(lists map[string]string) map[string]string {
	keys := map[string]string{}
	for key, list := range lists {
		for _, word := range strings.Fields(list) {
			keys[word] = key
		}
	}
	return keys
}

// phrases are the spellings that are not one token for one.
var phrases = strings.NewReplacer(`\\`, ` \\ `, `\ `, " ", `\left.`, "", `\right.`, "",
	"**", "^", "<=", "≤", ">=", "≥", "²", "^{2}", "³", "^{3}", "∛", `\sqrt[3]`, "ℝ", `\mathbb{R}`, `\imath`, " i",
	"½", `\frac12 `, "⅓", `\frac13 `, "⅔", `\frac23 `, "¼", `\frac14 `, "¾", `\frac34 `,
	`^\circ`, "°", `^{\circ}`, "°", `^ \circ`, "°")

const (
	openText  = `\\(?:text[a-z]*|mbox|math(?:rm|bf|it))\s*\{`
	inBraces  = `((?:[^{}]|\{[^{}]*\})*)` // with one more level of them
	unitWords = `([^{}^$\d]*[A-Za-z][^{}^$\d]*)`
)

// rewrites turn the constructions that have arguments into ones that the parser knows, in this order.
var rewrites = []struct {
	from *regexp.Regexp
	to   string
}{
	{regexp.MustCompile(`\\\\ *\[-?[\d.]+ *(?:pt|e[mx]|[cm]m)\]`), `\\`},
	{regexp.MustCompile(`\\(?:hspace\*?|[hv]?phantom|(?:text)?color)\{[^{}]*\}`), " "},
	{regexp.MustCompile(`\\begin\s*\{array\}\s*\{[lcr|@{} ]*[lcr](?:[| ]|@\{\})*\}`), `\begin{array}`},
	{regexp.MustCompile(`(\\begin\{[a-z]+matrix\*\})\[[lcr]\]`), `$1`},
	// A system of equations, whose \right. has gone.
	{regexp.MustCompile(`(?s)\\left\s*\\\{\s*\\begin\s*\{(?:array|aligned|matrix)\}(.*)\\end\s*\{\w+\}[\s.$]*$`),
		`\begin{cases}$1\end{cases}`},
	{regexp.MustCompile(`\\pmatrix\s*\{` + inBraces + `\}`), `\begin{pmatrix}$1\end{pmatrix}`},
	// Units: \mathrm{m/s^2} and \frac{\text{m}}{\text{s}^2}.
	{regexp.MustCompile(openText + unitWords + `\$?\^(\d|\{-?\d\})\$?\s*\}`), `\text{$1}^$2`},
	{regexp.MustCompile(`\\[dt]?frac\{` + openText + unitWords + `\}\}\{` + openText + unitWords + `\}(\^\{?\d\}?)?\}`),
		`\text{$1/$2}$3`},
}

// respell returns text with only the constructions that the lexer and the parser know.
func respell(text string) string {
	text = phrases.Replace(text)
	if strings.Contains(text, "{") { // as each of them needs, which spares most answers the search
		for _, r := range rewrites {
			text = r.from.ReplaceAllString(text, r.to)
		}
	}
	return text
}
