package sourceformat

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
)

// None is the quote or the escape of a file that has no such character.
const None = "none"

// CSV has the fields of pipeline.CSV. It is stored in plans, and counts in receipts' keys.
type CSV struct {
	Delimiter  string   `json:"delimiter,omitempty"`
	Quote      string   `json:"quote,omitempty"`
	Escape     string   `json:"escape,omitempty"`
	Header     *bool    `json:"header,omitempty"`
	SkipRows   *int     `json:"skip_rows,omitempty"`
	NullValues []string `json:"null_values,omitzero"`
}

// IsZero reports whether everything is left to the files.
func (c CSV) IsZero() bool {
	return c.Delimiter+c.Quote+c.Escape == "" && c.Header == nil && c.SkipRows == nil && c.NullValues == nil
}

// Separator returns the text between cells, or "" if the files are to show it.
func (c CSV) Separator() string {
	if c.Delimiter == `\t` || c.Delimiter == "tab" {
		return "\t"
	}
	return c.Delimiter
}

// Check refuses characters that could not divide a file.
func (c CSV) Check() error {
	for _, key := range [][2]string{{"quote", c.Quote}, {"escape", c.Escape}} {
		switch name, value := key[0], key[1]; {
		case value == "" || value == None:
		case utf8.RuneCountInString(value) > 1:
			return fmt.Errorf("%s is %q, which is neither one character nor %s", name, value, None)
		case strings.Contains(c.Separator(), value):
			return fmt.Errorf("the delimiter holds the %s, %q", name, value)
		}
	}
	switch {
	case strings.ContainsAny(c.Delimiter+c.Quote+c.Escape, "\r\n"):
		return errors.New("a line end cannot be the delimiter, the quote or the escape")
	case c.Quote == "" && strings.Contains(c.Delimiter, `"`):
		return errors.New(`the delimiter holds the quote, "`)
	case c.SkipRows != nil && *c.SkipRows < 0:
		return errors.New("skip_rows cannot be negative")
	}
	return nil
}

// Charset returns the character set with a name of the WHATWG's or the IANA's. It is nil for UTF-8, which "" means too.
func Charset(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	for _, spelling := range []string{name, strings.ReplaceAll(name, "-", "")} { // as in Python's latin-1
		charset, err := htmlindex.Get(spelling)
		if err != nil || charset == encoding.Replacement {
			charset, _ = ianaindex.IANA.Encoding(spelling)
		}
		if charset == unicode.UTF8 {
			return nil, nil
		} else if charset != nil {
			return charset, nil
		}
	}
	return nil, fmt.Errorf("%q is not a known character set, such as utf-8, windows-1252, latin1, utf-16le, shift_jis or gbk", name)
}
