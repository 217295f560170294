package pipeline

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file names what editors, web pages and chats put into a file unseen, which a parser reports obscurely.

var (
	fence     = regexp.MustCompile("^ {0,3}(```|~~~)")
	tabIndent = regexp.MustCompile(`^[ -]*\t`)
	// oddSpace finds other spaces than the plain one, and characters without width, in indentation or at the edge of a key or a value.
	oddSpace   = regexp.MustCompile(`(?:^[ \t-]*|[:,\[{] *)([^\P{Zs} ]|\p{Cf})|([^\P{Zs} ]|\p{Cf}) *(?:[:,\]}#]|$)`)
	curlyQuote = regexp.MustCompile(`(?:^|[:,\[{])[\s-]*([“”‘’])`)
)

// explainPasting puts the likely cause before an error. Such text may be meant, so the error must be near it.
func (f *File) explainPasting(located *Error) {
	// The YAML parser names the line where the block begins, if any.
	isSyntax := located.Line == 0 && located.Key == ""
	for i, line := range strings.Split(strings.ReplaceAll(f.text, "\r\n", "\n"), "\n") {
		if isNear := max(i+1-located.Line, located.Line-i-1) <= 1; !isSyntax && !isNear {
			continue
		}
		if cause := f.pastingFault(line); cause != "" {
			located.Line, located.Key, located.Err = i+1, "", fmt.Errorf("%s (%w)", cause, &Error{Key: located.Key, Err: located.Err})
			return
		}
	}
}

func (f *File) pastingFault(line string) string {
	found := func(pattern *regexp.Regexp) rune {
		if match := pattern.FindStringSubmatch(line); match != nil {
			r, _ := utf8.DecodeRuneInString(strings.Join(match[1:], ""))
			return r
		}
		return 0
	}
	what := "a curly quote"
	odd := cmp.Or(found(oddSpace), found(curlyQuote))
	switch {
	case fence.MatchString(line):
		return "this is the fence of a Markdown code block: keep only the lines between the fences"
	case tabIndent.MatchString(line) && !f.isJSON():
		return "the line is indented with a tab, which YAML does not allow: use spaces"
	case odd == 0:
		return ""
	case odd == '\u00a0' || odd == '\u202f':
		what = "a no-break space"
	case unicode.Is(unicode.Zs, odd):
		what = "an unusual space"
	case unicode.Is(unicode.Cf, odd):
		what = "an invisible character"
	}
	return fmt.Sprintf("the line holds %s (%U), as text from a web page or a word processor often does: type it again plainly", what, odd)
}
