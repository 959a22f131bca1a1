package maths

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A unit is what the words after a number say of it, in a standard spelling. It maps each aspect that they
// state, such as "measure" or "direction", to its value. Words that are not known, such as "apples", state nothing.
type unit map[string]string

// conflicts reports whether two units differ in an aspect that both state. Units are never converted.
func (u unit) conflicts(other unit) bool {
	for aspect, value := range u {
		if other[aspect] != "" && other[aspect] != value {
			return true
		}
	}
	return false
}

// currencies are the signs that may stand anywhere in an answer.
var currencies = map[string]string{`\$`: "dollar", "€": "euro", "£": "pound"}

// measures maps each spelling of a unit of measure to its name. Symbols keep their letter case, as in mW and MW.
var measures = func() map[string]string {
	m := map[string]string{}
	for _, base := range strings.Split("meter m metre,gram g gramme,second s,liter L litre,liter l,newton N,joule J,"+
		"watt W,volt V,ampere A amp,hertz Hz,pascal Pa,mole mol,electronvolt eV,ohm Ω,coulomb C,farad F,tesla T,"+
		"kelvin K,calorie cal,byte B", ",") {
		names := strings.Fields(base)
		for _, prefix := range strings.Fields(": nano:n micro:µ micro:μ milli:m centi:c deci:d kilo:k mega:M giga:G") {
			long, short, _ := strings.Cut(prefix, ":")
			for _, spelling := range []string{long + names[0], short + names[1], long + names[len(names)-1]} {
				m[spelling] = long + names[0]
			}
		}
	}
	for _, line := range strings.Split("inch in inches,foot ft feet,yard yd,mile mi,acre,hectare ha,gallon gal,"+
		"quart qt,pint,cup,ounce oz,pound lb,ton tonne,second sec,minute min,hour h hr,day,week wk,month,year yr,"+
		"degree deg °,radian rad,percent %,dollar usd,cent,euro,penny pence pennies,coulomb celsius,farad fahrenheit",
		",") { // C and F stand for either
		for _, spelling := range strings.Fields(line) {
			m[spelling] = strings.Fields(line)[0]
		}
	}
	return m
}()

// qualifiers maps each word that changes what a number means, and is no unit of measure, to its aspect.
var qualifiers = byWord(map[string]string{
	"scale": "hundred thousand million billion trillion", "half of the day": "am pm",
	"direction": "north south east west northeast northwest southeast southwest", "side": "left right",
	"turn": "clockwise counterclockwise", "change": "increase decrease", "result": "profit loss",
})

var (
	unitPhrases = strings.NewReplacer(".", "", "~", " ", `\,`, " ", `\cdot`, " ",
		"·", " ", "mph", "mi/h", "kph", "km/h")
	unitPiece = regexp.MustCompile(`\^-?\d+|[/°%]|\pL+`)
)

// readUnit reads text such as "square feet", "m / s ^2" or "km east", up to the first word that it does not know.
func readUnit(text string) unit {
	u, powers := unit{}, map[string]int{}
	sign, power := 1, 1  // of the next measure
	last, added := "", 0 // the measure before, and its power
	pieces := unitPiece.FindAllString(unitPhrases.Replace(text), -1)
reading:
	for i, piece := range pieces {
		word := strings.ToLower(piece)
		exponent, isExponent := map[string]int{"squared": 2, "cubed": 3}[word]
		if piece[0] == '^' {
			exponent, _ = strconv.Atoi(piece[1:]) // one too large for an int counts as the largest
			isExponent = true
		}
		switch name := measureOf(piece); {
		case word == "/" || word == "per":
			sign = -1
		case word == "square" || word == "sq":
			power = 2
		case word == "cubic" || word == "cu":
			power = 3
		case isExponent && last != "":
			powers[last] += added * (exponent - 1)
		case qualifiers[strings.TrimSuffix(word, "s")] != "":
			u[qualifiers[strings.TrimSuffix(word, "s")]] = strings.TrimSuffix(word, "s")
		case qualifiers[word] != "":
			u[qualifiers[word]] = word
		case name == "" || word == "in" && i+1 < len(pieces) && measureOf(pieces[i+1]) == "" && len(pieces[i+1]) > 3:
			break reading // "in total" is no inch
		default:
			last, added, power = name, sign*power, 1
			powers[name] += added
		}
	}
	for _, name := range []string{"coulomb", "farad", "kelvin"} {
		if powers[name] == 1 && len(powers) == 1+powers["degree"] { // 5 °C, 5 C and 5 degrees agree
			u["temperature"], powers = name, map[string]int{"degree": 1}
		}
	}
	isMoney := powers["dollar"]+powers["cent"]+powers["euro"] > 0
	for _, name := range slices.Sorted(maps.Keys(powers)) {
		aspect := "measure"
		if isMoney && powers[name] < 0 {
			aspect = "rate" // a wage of $15 is $15 per hour
		}
		u[aspect] += fmt.Sprint(name, powers[name])
	}
	return u
}

// measureOf returns the name of a unit of measure, or "".
func measureOf(word string) string {
	if name, ok := measures[word]; ok || len(word) < 3 {
		return name
	}
	word = strings.ToLower(word)
	if name, ok := measures[word]; ok {
		return name
	}
	return measures[strings.TrimSuffix(word, "s")]
}

var numberAndWords = regexp.MustCompile(`^(-?[\d.,]+) +(\D+)$`)

// quantityInText splits \text{5 cm} into its number and its unit. It returns any other answer as it is.
func quantityInText(tokens []token) []token {
	if len(tokens) != 1 {
		return tokens
	}
	if m := numberAndWords.FindStringSubmatch(tokens[0].text); m != nil && len(readUnit(m[2])) > 0 {
		return append(lex(m[1]), token{words, m[2]})
	}
	return tokens
}
