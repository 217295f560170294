package syntax

import (
	"encoding/hex"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken tokenKind = iota
	badToken           // text says what is wrong
	wordToken
	symbolToken
	numberToken
	stringToken
	binaryToken
	backquotedToken
	doubleQuotedToken
)

type token struct {
	kind       tokenKind
	text       string
	start, end int
}

// is reports whether t is this symbol or, in any case, this keyword.
func (t token) is(text string) bool {
	return (t.kind == wordToken || t.kind == symbolToken) && strings.EqualFold(t.text, text)
}

func (t token) isName() bool {
	return t.kind == wordToken || t.kind == backquotedToken || t.kind == doubleQuotedToken
}

var (
	quoteKinds  = map[rune]tokenKind{'\'': stringToken, '`': backquotedToken, '"': doubleQuotedToken}
	longSymbols = []string{"<=", ">=", "<>", "!=", "==", "||", "::", "&&"}
	numberParts = regexp.MustCompile(`^(\d*)(\.\d*)?([eE][+-]?\d+)?`)
)

// scan returns the first token of source at or after offset.
func scan(source string, offset int) token {
	offset, closed := skipSpace(source, offset)
	rest := source[offset:]
	found := func(kind tokenKind, text string, length int) token { return token{kind, text, offset, offset + length} }
	first, width := utf8.DecodeRuneInString(rest)
	switch {
	case !closed:
		return found(badToken, "this comment is not closed", 0)
	case rest == "":
		return found(endToken, "", 0)
	case quoteKinds[first] != endToken:
		text, length := unquote(rest)
		if length == 0 {
			return found(badToken, "this quote is not closed", 0)
		}
		return found(quoteKinds[first], text, length)
	case strings.HasPrefix(rest, "x'") || strings.HasPrefix(rest, "X'"):
		digits, length := unquote(rest[1:])
		value, err := hex.DecodeString(digits)
		if length == 0 || err != nil {
			return found(badToken, "a binary value is pairs of hex digits in quotes, as in X'00ff'", 0)
		}
		return found(binaryToken, string(value), length+1)
	case isDigit(rest[0]) || len(rest) > 1 && rest[0] == '.' && isDigit(rest[1]):
		text, length := scanNumber(rest)
		if wordLength(rest[length:]) > 0 {
			return found(badToken, "this is not a number; a name that starts with a digit needs `backquotes`", 0)
		}
		return found(numberToken, text, length)
	case wordLength(rest) > 0:
		return found(wordToken, rest[:wordLength(rest)], wordLength(rest))
	}
	for _, symbol := range longSymbols {
		if strings.HasPrefix(rest, symbol) {
			return found(symbolToken, symbol, len(symbol))
		}
	}
	return found(symbolToken, rest[:width], width)
}

// skipSpace passes white space and comments. It stops at a comment that is not closed.
func skipSpace(source string, offset int) (next int, closed bool) {
	for {
		rest := strings.TrimLeftFunc(source[offset:], unicode.IsSpace)
		offset = len(source) - len(rest)
		switch {
		case strings.HasPrefix(rest, "--"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*"):
			if _, rest, closed = strings.Cut(rest[2:], "*/"); !closed {
				return offset, false
			}
		default:
			return offset, true
		}
		offset = len(source) - len(rest)
	}
}

// unquote reads text that starts with a quote, in which a doubled quote stands for one.
// The length is zero if the quote is not closed.
func unquote(text string) (value string, length int) {
	quote := text[:1]
	for end := 1; ; end++ {
		next := strings.Index(text[end:], quote)
		if next < 0 {
			return "", 0
		}
		end += next + 1
		if !strings.HasPrefix(text[end:], quote) {
			return strings.ReplaceAll(text[1:end-1], quote+quote, quote), end
		}
	}
}

// scanNumber reads a number and spells it as JSON does.
func scanNumber(text string) (number string, length int) {
	parts := numberParts.FindStringSubmatch(text)
	whole, fraction := strings.TrimLeft(parts[1], "0"), parts[2]
	if whole == "" {
		whole = "0"
	}
	if fraction == "." {
		fraction = ".0"
	}
	return whole + fraction + parts[3], len(parts[0])
}

// NewNumber returns the node for a number that is spelled as in JSON.
func NewNumber(text string) *Node {
	// Numbers are compared exactly, at a cost that grows with their digits and exponent.
	const maxDigits = 400
	_, exponentText, _ := strings.Cut(strings.ToLower(text), "e")
	exponent, _ := strconv.ParseFloat(exponentText, 64)
	if _, err := strconv.ParseFloat(text, 64); err != nil || len(text) > maxDigits || math.Abs(exponent) > maxDigits {
		return Invalidf("the number %s is out of range", Excerpt(text))
	}
	return &Node{Kind: Number, Text: text}
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func wordLength(text string) int {
	return len(text) - len(strings.TrimLeftFunc(text, func(r rune) bool {
		return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
	}))
}

var reserved = map[string]bool{
	"and": true, "or": true, "not": true, "null": true, "true": true, "false": true, "is": true, "in": true, "as": true,
	"like": true, "ilike": true, "between": true, "case": true, "when": true, "then": true, "else": true,
}

// isPlainName reports whether name can be written without quotes.
func isPlainName(name string) bool {
	return name != "" && !isDigit(name[0]) && wordLength(name) == len(name) && !reserved[strings.ToLower(name)]
}
