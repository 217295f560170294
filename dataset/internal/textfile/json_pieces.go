package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// pieces reads a JSON file, or a span of a plain one, by lines. An array may be one line of any length, which is cut after commas.
type pieces struct {
	in           format.Input
	reader       *bufio.Reader
	charset      string
	first        int64 // the offset of the first line
	offset, end  int64 // an end of 0 is the end of the text
	line         int64 // of the last piece, counting from the first
	isMidLine    bool
	cutsAtCommas bool
	// long gathers a line that outgrows the reader's buffer. It keeps what follows a cut.
	long []byte
}

func (f jsonLines) wholeText(source *stream) *pieces {
	return &pieces{in: f.in, reader: bufio.NewReaderSize(source, lineBufferBytes), charset: source.charset}
}

func (f jsonLines) linesIn(span format.Span, fetchBytes int64) (*pieces, error) {
	// Starting a byte early shows whether a line begins exactly at the span's start.
	from := max(span.Start-1, 0)
	size := min(span.End-from+lineBufferBytes, f.in.Size-from, fetchBytes)
	p := &pieces{in: f.in, reader: bufio.NewReaderSize(io.NewSectionReader(f.in, from, f.in.Size-from), int(size)), offset: from, end: span.End}
	for err := bufio.ErrBufferFull; span.Start > 0 && errors.Is(err, bufio.ErrBufferFull) && p.offset < p.end; {
		var skipped []byte
		skipped, err = p.reader.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) && !errors.Is(err, io.EOF) {
			return nil, err
		}
		p.offset += int64(len(skipped))
	}
	p.first = p.offset
	return p, nil
}

func (p *pieces) isSpan() bool { return p.end > 0 }

func (p *pieces) nextInSpan() (string, error) {
	if p.isSpan() && p.offset >= p.end {
		return "", io.EOF
	}
	return p.next()
}

func (p *pieces) next() (string, error) {
	piece, err := p.read()
	if piece == "" && isEnd(err) {
		return "", err
	}
	if p.offset += int64(len(piece)); !p.isMidLine {
		p.line++
	}
	if p.isMidLine = !strings.HasSuffix(piece, "\n"); err != nil && !isEnd(err) {
		return "", err
	}
	// Files that were joined together have a byte order mark wherever one of them began.
	return strings.TrimPrefix(piece, byteOrderMark), checkText(piece, p.charset)
}

func (p *pieces) read() (string, error) {
	var commas commaFinder
	for {
		part, err := p.reader.ReadSlice('\n')
		isFull := errors.Is(err, bufio.ErrBufferFull)
		if !isFull && len(p.long) == 0 {
			return string(part), err
		}
		p.long = append(p.long, part...)
		end := len(p.long)
		if isFull {
			end, err = 0, nil
			if p.cutsAtCommas || bytes.HasPrefix(bytes.TrimSpace(p.long), []byte("[")) {
				end = commas.after(p.long)
			}
		}
		if end > 0 {
			piece := string(p.long[:end])
			p.long = append(p.long[:0], p.long[end:]...)
			return piece, err
		} else if len(p.long) > maxRowBytes {
			return "", errRowTooLong
		}
	}
}

// commaFinder follows text that grows, and that begins outside a string.
type commaFinder struct {
	pos        int
	isInString bool
}

// after returns the offset after the last comma that is outside a string, or 0.
func (f *commaFinder) after(text []byte) (end int) {
	for ; f.pos < len(text); f.pos++ {
		switch text[f.pos] {
		case '"':
			f.isInString = !f.isInString
		case '\\':
			f.pos++
		case ',':
			if !f.isInString {
				end = f.pos + 1
			}
		}
	}
	return end
}

// locate adds a line's number in the file to its error.
func (p *pieces) locate(line int64, cause error) error {
	before, err := p.linesBefore()
	if err != nil {
		return err
	}
	return fmt.Errorf("line %d: %w", before+max(line, 1), cause)
}

// where places the last piece without reading more.
func (p *pieces) where() string {
	if p.first > 0 {
		return fmt.Sprintf("the line that ends at byte %d", p.offset)
	}
	return fmt.Sprintf("line %d", p.line)
}

// linesBefore reads all that precedes a span, so it is only for errors.
func (p *pieces) linesBefore() (count int64, _ error) {
	buffer := make([]byte, min(p.first, readBytes))
	for offset := int64(0); offset < p.first; offset += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), p.first-offset)]
		if _, err := p.in.ReadAt(buffer, offset); err != nil {
			return 0, err
		}
		count += int64(bytes.Count(buffer, []byte{'\n'}))
	}
	return count, nil
}
