package textfile

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// place is where the text between two rows stands.
type place int

const (
	outsideArray place = iota
	atArrayStart
	afterElement
	afterComma
)

func errSpansLines() error {
	return &format.WrongGuess{Err: errors.New("the file was divided at lines, since each of its first lines holds whole objects, " +
		"but here is an array or an object of several lines")}
}

// objects finds the rows of JSON text: objects that follow one another, or that are the elements of arrays.
type objects struct {
	scanner
	pieces *pieces
	place  place
	rows   int64
	// spansLines is set once a line has been seen that does not stand by itself.
	spansLines bool
	rowStart   int64
	failed     error // of reading on within a row
}

func newObjects(text *pieces) *objects {
	r := &objects{pieces: text}
	r.more = func() (piece string, ok bool) {
		switch {
		case r.failed != nil:
		case text.offset-r.rowStart > maxRowBytes:
			r.failed = errRowTooLong
		default:
			piece, r.failed = text.next()
		}
		return piece, r.failed == nil
	}
	return r
}

// consumed is the offset up to which the text has been read.
func (r *objects) consumed() int64 {
	r.peek()
	return r.pieces.offset - int64(len(r.text)-r.pos)
}

func (r *objects) hasMoreOnLine() bool { return !r.spansLines && !r.atEnd() }

// next moves on by a row, for which it calls each, by a sign between rows, or by a piece. It returns io.EOF at the end.
func (r *objects) next(each func() error) (rows, size int, err error) {
	if r.atEnd() {
		if err := r.nextPiece(); err != nil || r.atEnd() {
			return 0, 0, err
		}
	}
	switch c := r.peek(); {
	case c == '{' && r.place != afterElement:
		return r.row(each)
	case c == '[' && r.place == outsideArray:
		if r.pieces.isSpan() {
			return 0, 0, r.pieces.locate(r.pieces.line, errSpansLines())
		}
		r.place, r.spansLines, r.pieces.cutsAtCommas = atArrayStart, true, true
	case c == ',' && r.place == afterElement:
		r.place = afterComma
	case c == ']' && (r.place == afterElement || r.place == atArrayStart):
		r.place = outsideArray
	default:
		return 0, 0, r.pieces.locate(r.pieces.line, r.unexpected())
	}
	r.pos++
	return 0, 0, nil
}

func (r *objects) nextPiece() error {
	piece, err := r.pieces.nextInSpan()
	switch {
	case err == nil:
		r.text, r.pos = piece, 0
		return nil
	case !isEnd(err):
	case r.place == outsideArray:
		return err
	default:
		err = r.unexpected()
	}
	return r.pieces.locate(r.pieces.line, err)
}

func (r *objects) unexpected() error {
	if r.place == afterElement {
		return r.expected("a comma or ]")
	}
	return r.expected("an object for a row")
}

func (r *objects) row(each func() error) (rows, size int, err error) {
	first := r.pieces.line
	r.rowStart = r.pieces.offset - int64(len(r.text)-r.pos)
	r.rows++
	err = each()
	if r.spansLines = r.spansLines || r.pieces.line > first; err == nil && r.spansLines && r.pieces.isSpan() {
		err = errSpansLines()
	}
	if err != nil {
		return 0, 0, r.explain(first, err)
	}
	if r.place != outsideArray {
		r.place = afterElement
	}
	return 1, int(r.consumed() - r.rowStart), nil
}

// explain places the error of a row that began on a line.
func (r *objects) explain(first int64, err error) error {
	if r.failed != nil && !isEnd(r.failed) {
		err = r.failed
	}
	if further := r.pieces.line - first; further > 0 {
		err = fmt.Errorf("the object that begins here goes on, and %s later: %w", english.Plural(int(further), "line", ""), err)
	} else if r.place != outsideArray {
		err = fmt.Errorf("object %d: %w", r.rows, err)
	}
	return r.pieces.locate(first, err)
}
