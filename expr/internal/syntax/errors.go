package syntax

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const excerptWidth = 60

// Position is a place in the text of an expression. The zero value is nowhere.
type Position struct {
	Source string
	Offset int
}

// Errorf reports a mistake, showing the text around p with a caret under it.
func (p Position) Errorf(format string, args ...any) error {
	before, after := p.Source[:p.Offset], p.Source[p.Offset:]
	lineStart := strings.LastIndexByte(before, '\n') + 1
	place := fmt.Sprintf("position %d", utf8.RuneCountInString(before[lineStart:])+1)
	if strings.Contains(strings.TrimRight(p.Source, "\r\n"), "\n") {
		place = fmt.Sprintf("line %d, %s", strings.Count(before, "\n")+1, place)
	}
	before = before[lineStart:]
	if cut := len(before) - excerptWidth; cut > 0 {
		before = "…" + strings.ToValidUTF8(before[cut:], "")
	}
	before = printable(before)
	after, _, _ = strings.Cut(after, "\n")
	return failure.Invalid.Errorf("%s (at %s)\n  %s%s\n  %*s", fmt.Sprintf(format, args...), place,
		before, Excerpt(after), runewidth.StringWidth(before)+1, "^")
}

// Errorf reports a mistake in n, pointing into its source text if it has one.
func (n *Node) Errorf(format string, args ...any) error {
	switch {
	case n.At.Source != "":
		return n.At.Errorf(format, args...)
	case n.Kind != Operation:
		return failure.Invalid.Errorf(format, args...)
	}
	return failure.Invalid.Errorf("%s, in %s", fmt.Sprintf(format, args...), Excerpt(n.String()))
}

// Err returns the mistake that an Invalid node stands for, and nil for any other node.
func (n *Node) Err() error {
	if n.Kind != Invalid {
		return nil
	}
	return n.Errorf("%s", n.Text)
}

// Excerpt shortens text to fit in a message.
func Excerpt(text string) string {
	if len(text) > excerptWidth {
		text = strings.ToValidUTF8(text[:excerptWidth], "") + "…"
	}
	return printable(text)
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
