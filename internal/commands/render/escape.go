package render

import (
	"fmt"
	"unicode"
	"unicode/utf8"
)

// Printable spells out the characters that could move a terminal's cursor, restyle it or reorder its text.
func Printable(text string) string { return string(appendEscaped(nil, text, false)) }

// appendQuoted appends a JSON string that is also safe to show on a terminal.
func appendQuoted(dst []byte, text string) []byte {
	return append(appendEscaped(append(dst, '"'), text, true), '"')
}

var shortEscapes = map[rune]string{'\n': `\n`, '\r': `\r`, '\t': `\t`, '"': `\"`, '\\': `\\`}

// appendEscaped replaces bytes that are not UTF-8 with U+FFFD.
func appendEscaped(dst []byte, text string, quoted bool) []byte {
	start := 0
	for i := 0; i < len(text); {
		if b := text[i]; b >= ' ' && b < unicode.MaxASCII && (!quoted || b != '"' && b != '\\') {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if size > 1 && !isControl(r) {
			i += size
			continue
		}
		dst = append(dst, text[start:i]...)
		if escape, ok := shortEscapes[r]; ok {
			dst = append(dst, escape...)
		} else {
			dst = fmt.Appendf(dst, `\u%04x`, r)
		}
		i += size
		start = i
	}
	return append(dst, text[start:]...)
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' || unicode.Is(unicode.Bidi_Control, r)
}
