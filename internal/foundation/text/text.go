// Package text fits users' text into messages and pages, where it must stay text.
package text

import (
	"encoding/json"
	"strings"
	"unicode"
)

// maxSummaryBytes leaves room for the payload's envelope within Temporal's limit of 400.
const maxSummaryBytes = 340

// Shorten cuts the middle out of s, if need be, to leave about limit bytes.
// Both ends matter: a path ends in its file's name, and a traceback in its cause.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit/2], "") + "…" + strings.ToValidUTF8(s[len(s)-limit/2:], "")
}

// Markdown escapes s so that it renders as one line of plain text. The Web UI's dialect
// also links URLs, and makes typographic signs of "--", "...", "(c)" and "1/2".
func Markdown(s string) string {
	var escaped strings.Builder
	runes := []rune(" " + s + " ")
	for i := 1; i < len(runes)-1; i++ {
		before, r, after := runes[i-1], runes[i], runes[i+1]
		switch {
		case unicode.IsControl(r):
			r = ' '
		case r == '/' && unicode.IsDigit(before) && unicode.IsDigit(after):
			escaped.WriteString("&#47;")
			continue
		case strings.ContainsRune("\\`*[]<>|#~&!$(", r),
			r == '_' && (!isWord(before) || !isWord(after)),
			r == ':' && !unicode.IsSpace(after),
			(r == '-' || r == '.' || r == '+') && (before == r || after == r || after == ' ' || i == 1):
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}

func isWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// Summary escapes and shortens s into a summary of a Temporal workflow or activity.
func Summary(s string) string {
	for limit := maxSummaryBytes; ; limit = limit * 3 / 4 {
		summary := Markdown(Shorten(s, limit))
		if encoded, _ := json.Marshal(summary); len(encoded) <= maxSummaryBytes {
			return summary
		}
	}
}

// Terminal replaces the control characters in s, apart from line breaks and tabs.
func Terminal(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, s)
}
