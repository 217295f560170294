package kernel

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// Matcher tests text against a pattern. It is safe for concurrent use.
type Matcher func(text []byte) bool

// Kernel applies m to the first argument.
func (m Matcher) Kernel(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	return c.where(func(i int) bool { return m(args[0].Bytes(i)) }), nil
}

// MatchEach returns the kernel for patterns that vary by row.
func MatchEach(compile func(pattern string) (Matcher, error)) Func {
	const maxCached = 256
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		out, compiled := c.result(), map[string]Matcher{}
		return out, c.each(func(i int) (err error) {
			pattern := args[1].Bytes(i)
			matches := compiled[string(pattern)]
			if matches == nil {
				if matches, err = compile(string(pattern)); err != nil {
					return err
				}
				if len(compiled) == maxCached {
					clear(compiled)
				}
				compiled[string(pattern)] = matches
			}
			if matches(args[0].Bytes(i)) {
				out.Bools.Set(i)
			}
			return nil
		})
	}
}

// CompileRegexp compiles an RE2 pattern, which may match anywhere in the text.
func CompileRegexp(pattern, flags string) (Matcher, error) {
	if flags != "" {
		pattern = "(?" + flags + ")" + pattern
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("invalid regular expression: %w", err)
	}
	return compiled.Match, nil
}

// Like is a parsed LIKE pattern.
type Like struct {
	literals  [][]byte // the text before, between and after the wildcards
	wildcards []rune
}

// ParseLike splits a pattern at its wildcards. An escape character at the very end stands for itself.
func ParseLike(pattern string, escape rune) Like {
	like, escaped := Like{literals: [][]byte{nil}}, false
	for at, r := range pattern {
		last := &like.literals[len(like.literals)-1]
		switch {
		case !escaped && r == escape && at+len(string(r)) < len(pattern):
			escaped = true
		case !escaped && r != escape && (r == '%' || r == '_'):
			like.literals, like.wildcards = append(like.literals, nil), append(like.wildcards, r)
		default:
			*last, escaped = append(*last, string(r)...), false
		}
	}
	return like
}

// Prefix returns the text that every match starts with, and whether starting with it is enough.
func (l Like) Prefix() (prefix []byte, isEnough bool) {
	return l.literals[0], string(l.wildcards) == "%" && len(l.literals[1]) == 0
}

// Compile returns the pattern's matcher.
func (l Like) Compile(ignoreCase bool) (Matcher, error) {
	if !ignoreCase && !strings.Contains(string(l.wildcards), "_") {
		return l.matchLiterals, nil
	}
	var pattern strings.Builder
	for i, literal := range l.literals {
		if i > 0 && l.wildcards[i-1] == '%' {
			pattern.WriteString(".*")
		} else if i > 0 {
			pattern.WriteString(".")
		}
		pattern.WriteString(regexp.QuoteMeta(string(literal)))
	}
	flags := "s"
	if ignoreCase {
		flags += "i"
	}
	return CompileRegexp("^"+pattern.String()+"$", flags)
}

// matchLiterals matches a pattern whose only wildcard is %.
func (l Like) matchLiterals(text []byte) bool {
	text, ok := bytes.CutPrefix(text, l.literals[0])
	if len(l.wildcards) == 0 {
		return ok && len(text) == 0
	}
	last := len(l.literals) - 1
	for i := 1; ok && i < last; i++ {
		_, text, ok = bytes.Cut(text, l.literals[i])
	}
	return ok && bytes.HasSuffix(text, l.literals[last])
}
