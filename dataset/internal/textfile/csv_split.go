package textfile

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const quoteRemedy = `if quotes are just text in this file, set csv: {quote: none}; if a backslash escapes them, csv: {escape: '\'}`

var (
	errOpenQuote   = errors.New("a quote is never closed: " + quoteRemedy)
	errAfterQuote  = errors.New("text follows the quote that closes a cell, whose own quotes must be doubled: " + quoteRemedy)
	errBeforeQuote = errors.New("a space precedes the quote that opens a cell: remove it, or " + quoteRemedy)
	errLateEscape  = errors.New(`here a backslash escapes a quote, but earlier cells were read without escapes: set csv: {escape: '\'}`)
)

// splitter cuts text into rows and cells. It exists because encoding/csv knows one quote and no escape,
// drops blank lines, and takes a stray quote only by giving up all its checks.
type splitter struct {
	dialect
	in      *bufio.Reader
	charset string
	offset  int64

	// cells is the current row, and lines its text, without line ends. It begins on the line numbered first.
	cells []string
	lines []string
	first int
	size  int
	// again holds lines to split once more, the next one last.
	again []string

	// Of the current row: a quoted cell would differ if backslashes were escapes, one ends in a backslash, and an unquoted one holds a quote.
	isEscapable, endsInBackslash, hasBareQuote bool
	wasEscapable                               bool // of an earlier row
}

// split reads the next row, which may be a blank line. It returns io.EOF after the last.
func (s *splitter) split() error {
	s.first = max(s.first, 1) + len(s.lines)
	err := s.splitRow()
	if s.mayEscape && s.endsInBackslash && (err != nil || s.hasBareQuote) {
		err = s.tryEscapes()
	}
	s.wasEscapable = s.wasEscapable || s.isEscapable
	if err != nil && !isEnd(err) {
		return fmt.Errorf("line %d: %w", s.first, err)
	}
	return err
}

// tryEscapes splits the row again as Spark writes them, and keeps to that if it works.
func (s *splitter) tryEscapes() error {
	s.escape = `\`
	if err := s.splitAgain(); err != nil {
		s.escape = ""
		return s.splitAgain()
	} else if s.wasEscapable {
		return errLateEscape
	}
	s.mayEscape = false
	return nil
}

func (s *splitter) splitAgain() error {
	slices.Reverse(s.lines)
	s.again = append(s.again, s.lines...)
	return s.splitRow()
}

func (s *splitter) splitRow() error {
	s.cells, s.lines, s.size = s.cells[:0], s.lines[:0], 0
	s.isEscapable, s.endsInBackslash, s.hasBareQuote = false, false, false
	rest, err := s.nextLine()
	isPlain := (s.quote == "" || !strings.Contains(rest, s.quote)) && (s.escape == "" || s.quote != "")
	for err == nil {
		if s.isPadded {
			rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		}
		var cell string
		switch {
		case isPlain:
			cell, rest = s.cut(rest)
		case s.quote == "":
			cell, rest, err = s.escaped(rest)
		case strings.HasPrefix(rest, s.quote):
			cell, rest, err = s.quoted(rest[len(s.quote):])
		default:
			cell, rest, err = s.unquoted(rest)
		}
		if s.cells = append(s.cells, cell); rest == "" || err != nil {
			break
		}
		rest = rest[len(s.delimiter):]
	}
	return err
}

// Each of the following returns a cell, and the rest of its last line from the delimiter on.

func (s *splitter) cut(text string) (cell, rest string) {
	if end := strings.Index(text, s.delimiter); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

// unquoted keeps any other backslash than one before a quote: Spark escapes nothing outside quotes.
func (s *splitter) unquoted(text string) (cell, rest string, err error) {
	if cell, rest = s.cut(text); !strings.Contains(cell, s.quote) {
		return cell, rest, nil
	} else if strings.HasPrefix(strings.TrimLeft(cell, " "), s.quote) {
		return "", "", errBeforeQuote
	}
	if s.hasBareQuote = true; s.escape != "" {
		cell = strings.ReplaceAll(cell, s.escape+s.quote, s.quote)
	}
	return cell, rest, nil
}

// escaped reads a cell of a file without quotes, in which a delimiter or a line end may be escaped.
func (s *splitter) escaped(text string) (cell, rest string, err error) {
	var joined strings.Builder
	for _, rest = s.cut(text); ; {
		if len(text) < len(rest) { // the delimiter was escaped
			_, rest = s.cut(text)
		}
		before, _, found := strings.Cut(text[:len(text)-len(rest)], s.escape)
		if joined.WriteString(before); !found {
			return joined.String(), rest, nil
		}
		if text = text[len(before)+len(s.escape):]; text != "" {
			text = s.unescape(&joined, text, s.delimiter, `"`)
		} else if text, err = s.nextLine(); isEnd(err) {
			return joined.String() + s.escape, "", nil
		} else if err != nil {
			return "", "", err
		} else {
			joined.WriteByte('\n')
			_, rest = s.cut(text)
		}
	}
}

// unescape takes the text after an escape, which is itself text unless another or one of the signs follows, as in \N.
func (s *splitter) unescape(to *strings.Builder, text string, signs ...string) (rest string) {
	for _, sign := range append(signs, s.escape) {
		if rest, ok := strings.CutPrefix(text, sign); ok {
			to.WriteString(sign)
			return rest
		}
	}
	to.WriteString(s.escape)
	return text
}

func (s *splitter) quoted(text string) (cell, rest string, err error) {
	var joined strings.Builder
	for quote := strings.Index(text, s.quote); ; {
		run := text
		if quote >= 0 {
			run = text[:quote]
		}
		if escape := s.indexEscape(run); escape >= 0 {
			joined.WriteString(run[:escape])
			rest = s.unescape(&joined, text[escape+len(s.escape):], s.quote)
			if passed := len(text) - len(rest); quote >= passed {
				quote -= passed
			} else if quote >= 0 { // it was escaped
				quote = strings.Index(rest, s.quote)
			}
			text = rest
			continue
		}
		if s.mayEscape && strings.IndexByte(run, '\\') >= 0 {
			s.endsInBackslash = s.endsInBackslash || quote >= 0 && run[len(run)-1] == '\\'
			s.isEscapable = s.isEscapable || s.endsInBackslash || strings.Contains(run, `\\`)
		}
		if quote < 0 {
			joined.WriteString(run)
			joined.WriteByte('\n')
			if text, err = s.nextLine(); isEnd(err) {
				return "", "", errOpenQuote
			} else if err != nil {
				return "", "", err
			}
		} else if rest = text[quote+len(s.quote):]; strings.HasPrefix(rest, s.quote) {
			joined.WriteString(text[:quote+len(s.quote)])
			text, s.isEscapable = rest[len(s.quote):], true
		} else {
			return s.closed(&joined, run, rest)
		}
		quote = strings.Index(text, s.quote)
	}
}

// closed ends a quoted cell with its last run of text.
func (s *splitter) closed(joined *strings.Builder, run, after string) (cell, rest string, err error) {
	if after != "" && !strings.HasPrefix(after, s.delimiter) {
		return "", "", errAfterQuote
	} else if joined.Len() == 0 {
		return run, after, nil
	}
	joined.WriteString(run)
	return joined.String(), after, nil
}

func (s *splitter) indexEscape(text string) int {
	if s.escape == "" {
		return -1
	}
	return strings.Index(text, s.escape)
}

// nextLine adds a line to the row. The limit keeps a quote that is never closed from drawing the whole file into memory.
func (s *splitter) nextLine() (line string, err error) {
	if last := len(s.again) - 1; last >= 0 {
		line, s.again = s.again[last], s.again[:last]
	} else if line, err = s.readLine(); err != nil {
		return "", err
	}
	const overhead = 16
	s.lines = append(s.lines, line)
	if s.size += len(line) + overhead; s.size > maxRowBytes {
		return "", fmt.Errorf("%w; is a quote left open?", errRowTooLong)
	}
	return line, checkText(line, s.charset)
}

func (s *splitter) readLine() (string, error) {
	line, err := s.in.ReadSlice('\n')
	var long []byte
	for errors.Is(err, bufio.ErrBufferFull) && len(long) <= maxRowBytes {
		long = append(long, line...)
		line, err = s.in.ReadSlice('\n')
	}
	if long != nil {
		line = append(long, line...)
	}
	if s.offset += int64(len(line)); len(line) > 0 && isEnd(err) || errors.Is(err, bufio.ErrBufferFull) {
		err = nil
	}
	return strings.TrimSuffix(strings.TrimSuffix(string(line), "\n"), "\r"), err
}

// lineOf returns the line on which a cell of the row begins.
func (s *splitter) lineOf(cell int) int {
	line := s.first
	for _, earlier := range s.cells[:min(cell, len(s.cells))] {
		line += strings.Count(earlier, "\n")
	}
	return line
}
