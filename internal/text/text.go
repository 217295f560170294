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

// Markdown escapes s so that it renders as one line of plain text.
func Markdown(s string) string {
	var escaped strings.Builder
	runes := []rune(s)
	for i, r := range runes {
		inWord := i > 0 && i+1 < len(runes) && isWord(runes[i-1]) && isWord(runes[i+1])
		startsURL := r == ':' && i+1 < len(runes) && runes[i+1] == '/'
		switch {
		case unicode.IsControl(r):
			r = ' '
		case strings.ContainsRune("\\`*[]<>|#~&!", r), r == '_' && !inWord, startsURL:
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
