package textfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

const maxDepth = 64

// scanner walks JSON, a piece at a time. No token spans two pieces.
// It exists because encoding/json loses what must be noticed here:
// it keeps the last of two equal keys, replaces broken escapes, and refuses the NaN that Python writes.
type scanner struct {
	text  string
	pos   int
	depth int
	// more, if set, returns the next piece for a value that goes on, or false.
	more func() (string, bool)
	// kept has what earlier pieces held of the value that verbatim is reading, which goes on at keepFrom.
	kept      []byte
	keepFrom  int
	isKeeping bool

	// halfPair is the last surrogate that lacked its partner.
	halfPair rune
	// nullBytes adds up the memory of the nulls that have been decoded.
	nullBytes int
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for {
		for ; s.pos < len(s.text); s.pos++ {
			if c := s.text[s.pos]; c != ' ' && c != '\t' && c != '\r' && c != '\n' {
				return c
			}
		}
		if s.depth == 0 || !s.advance() {
			return 0
		}
	}
}

func (s *scanner) advance() bool {
	if s.more == nil {
		return false
	}
	piece, ok := s.more()
	if ok {
		if s.isKeeping {
			s.kept, s.keepFrom = append(s.kept, s.text[s.keepFrom:]...), 0
		}
		s.text, s.pos = piece, 0
	}
	return ok
}

// verbatim returns the text of the next value.
func (s *scanner) verbatim() (string, error) {
	s.peek()
	halfPair := s.halfPair // an escape stays as it is
	s.kept, s.keepFrom, s.isKeeping = s.kept[:0], s.pos, true
	err := s.skip()
	s.isKeeping, s.halfPair = false, halfPair
	if len(s.kept) == 0 {
		return s.text[s.keepFrom:s.pos], err
	}
	return string(s.kept) + s.text[s.keepFrom:s.pos], err
}

func (s *scanner) atEnd() bool { return s.peek() == 0 && s.pos == len(s.text) }

func (s *scanner) expected(what string) error {
	if s.atEnd() {
		return fmt.Errorf("the text ends where JSON needs %s: it is cut short", what)
	}
	return fmt.Errorf("invalid JSON: expected %s at %s", what, literal.Quote(strings.TrimSpace(s.text[s.pos:])))
}

func (s *scanner) null() bool {
	isNull := s.peek() == 'n' && strings.HasPrefix(s.text[s.pos:], "null")
	if isNull {
		s.pos += len("null")
	}
	return isNull
}

// word reads a number, true or false.
func (s *scanner) word() (string, error) {
	end := s.pos
	for end < len(s.text) && s.text[end] > ' ' && s.text[end] != ',' && s.text[end] != ']' && s.text[end] != '}' {
		end++
	}
	word := s.text[s.pos:end]
	if word != "true" && word != "false" && (literal.Classify(word) == literal.NotNumber || literal.IsCode(word)) {
		return "", s.expected("a value")
	}
	s.pos = end
	return word, nil
}

// quoted reads the string that starts at the current byte.
func (s *scanner) quoted() (string, error) {
	var unescaped []byte
	for s.pos++; ; {
		rest := s.text[s.pos:]
		quote := strings.IndexByte(rest, '"')
		if quote < 0 {
			return "", errors.New("the line ends within a string: it is cut short, or the string holds a line end that is not written as \\n")
		}
		end := s.pos + quote
		for s.pos <= end {
			run := s.text[s.pos:end]
			escape := strings.IndexByte(run, '\\')
			if escape < 0 {
				if s.pos = end + 1; unescaped == nil {
					return run, nil
				}
				return string(append(unescaped, run...)), nil
			}
			s.pos += escape
			r, err := s.escape()
			if err != nil {
				return "", err
			}
			unescaped = utf8.AppendRune(append(unescaped, run[:escape]...), r)
		}
	}
}

func (s *scanner) escape() (rune, error) {
	const letters, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	if i := strings.IndexByte(letters, s.text[s.pos+1]); i >= 0 {
		s.pos += 2
		return rune(meanings[i]), nil
	}
	r, ok := s.codeUnit()
	if !ok {
		return 0, s.expected("an escape sequence")
	}
	if !utf16.IsSurrogate(r) {
		return r, nil
	}
	next := s.pos
	low, _ := s.codeUnit()
	if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
		return pair, nil
	}
	s.pos, s.halfPair = next, r
	return utf8.RuneError, nil
}

func (s *scanner) codeUnit() (rune, bool) {
	const length = len(`\u0000`)
	rest := s.text[s.pos:]
	if len(rest) < length || !strings.HasPrefix(rest, `\u`) {
		return 0, false
	}
	unit, err := strconv.ParseUint(rest[2:length], 16, 16)
	if err == nil {
		s.pos += length
	}
	return rune(unit), err == nil
}

// array calls each for every element of the array that starts at the current byte.
func (s *scanner) array(each func() error) error { return s.sequence(']', each) }

// object calls each at the value of every key of the object that starts at the current byte.
func (s *scanner) object(each func(key string) error) error {
	return s.sequence('}', func() error {
		if s.peek() != '"' {
			return s.expected("a key in double quotes")
		}
		key, err := s.quoted()
		if err != nil {
			return err
		}
		if s.peek() != ':' {
			return s.expected("a colon")
		}
		s.pos++
		return each(key)
	})
}

func (s *scanner) sequence(closer byte, each func() error) error {
	if s.depth++; s.depth > maxDepth {
		return fmt.Errorf("the JSON is nested deeper than the limit of %d levels", maxDepth)
	}
	s.pos++
	for more := s.peek() != closer; more; {
		if err := each(); err != nil {
			return err
		}
		next := s.peek()
		if more = next == ','; more {
			s.pos++
		} else if next != closer {
			return s.expected("a comma or " + string(closer))
		}
	}
	s.pos++
	s.depth--
	return nil
}

// skip passes over a value, checking only its syntax.
func (s *scanner) skip() (err error) {
	switch c := s.peek(); {
	case c == '{':
		err = s.object(func(string) error { return s.skip() })
	case c == '[':
		err = s.array(s.skip)
	case c == '"':
		_, err = s.quoted()
	case !s.null():
		_, err = s.word()
	}
	return err
}

// ignore passes over a value that nobody will see.
func (s *scanner) ignore() error {
	halfPair := s.halfPair
	err := s.skip()
	s.halfPair = halfPair
	return err
}
