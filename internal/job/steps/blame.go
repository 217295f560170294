package steps

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
)

const (
	// blameTime bounds the failed calls that go into finding a row, since each may be a timeout or the load of a model.
	blameTime = time.Minute

	maxValueBytes  = 60
	maxInputsBytes = 160
	maxFileBytes   = 160
)

// blame is a batch's failure. The rows before first have their outputs, and those from there to end, if any, cause it.
type blame struct {
	err        error
	first, end int
}

// askOrBlame is for a step that a bad row fails. It halves a batch that has failed, to find the first such row.
func (m *mapper) askOrBlame(input arrow.RecordBatch) (answer, blame) {
	p := m.newPieces(input)
	defer p.release()
	result, spent, whole := p.insist(input)
	if whole == nil || fatal.Is(whole) || m.run.ctx.Err() != nil {
		return result, blame{err: whole}
	}

	rows := firstIndices(int(input.NumRows()))
	b := blame{whole, 0, len(rows)}
	for size := len(rows) / 2; size > 0 && spent < blameTime; {
		end := min(b.first+size, len(rows))
		took, err := p.askFor(rows[b.first:end])
		if err == nil {
			// The rest of the rows that failed come next, by halves. If they pass too, so may all the others.
			if b.first = end; b.first == b.end {
				b.end = len(rows)
			}
			size = (b.end - b.first + 1) / 2
			continue
		}
		if fatal.Is(err) || m.run.ctx.Err() != nil {
			b.end = b.first
			break
		}
		b.err, b.end, spent = err, end, spent+took
		size = (b.end - b.first) / 2
	}

	if kind, permanent := failure.KindOf(whole); permanent {
		b.err = kind.Wrap(b.err)
	} else if b.first == len(rows) {
		m.model.retries.Do(func() { m.model.log.Warn("A batch failed, but not in parts: " + causeOf(whole)) })
		b = blame{}
	}
	if b.err != nil && len(rows) > 1 {
		m.model.retire()
	}
	result, err := p.joined()
	if err != nil {
		return answer{}, blame{err: cmp.Or(b.err, err)}
	}
	return result, b
}

// explain returns a failed task's error, with the step and the row.
func (m *mapper) explain(t *task) error {
	switch b := t.failure; b.end - b.first {
	case 0:
		return fmt.Errorf("%s: %w", m.label, b.err)
	case 1:
		return fmt.Errorf("%s: %s: %w", m.label, m.nameRow(t, b.first), b.err)
	default:
		return fmt.Errorf("%s: one of the %d rows from %s: %w", m.label, b.end-b.first, m.nameRow(t, b.first), b.err)
	}
}

// fileStart is the position of a file's first row in the input of a run.
type fileStart struct {
	position uint64
	uri      string
}

func (r *run) noteFiles(position uint64, rows int) {
	if !r.MixesFiles {
		rows = min(rows, 1)
	}
	for row := 0; row < rows && r.File != nil; row++ {
		if uri := r.File(row); len(r.files) == 0 || r.files[len(r.files)-1].uri != uri {
			r.files = append(r.files, fileStart{position + uint64(row), uri})
		}
	}
}

// fileAt returns the file of a row that has been read, or "".
func (r *run) fileAt(position uint64) string {
	next, _ := slices.BinarySearchFunc(r.files, position+1, func(f fileStart, p uint64) int { return cmp.Compare(f.position, p) })
	if next == 0 {
		return ""
	}
	return r.files[next-1].uri
}

// blameFile adds the file at fault to an expression's failure on some rows. It halves them until they come from one.
func (r *run) blameFile(err error, rows arrow.RecordBatch, try func(start, end int64) error) error {
	if _, isPermanent := failure.KindOf(err); !isPermanent || len(r.files) == 0 {
		return err
	}
	file := r.files[len(r.files)-1].uri
	if column(rows, positionField.Name) != nil {
		at, start, end := positions(rows), int64(0), rows.NumRows()
		for r.fileAt(at[start]) != r.fileAt(at[end-1]) {
			if middle := (start + end) / 2; try(start, middle) != nil {
				end = middle
			} else {
				start = middle
			}
		}
		// The rows may fail only together, and another's error may have come first.
		if file = r.fileAt(at[start]); end-start < rows.NumRows() {
			own := try(start, end)
			if own == nil {
				return err
			}
			err = own
		}
	}
	if file == "" {
		return err
	}
	return fmt.Errorf("%s: %w", file, err)
}

// nameRow says where a task's row comes from, and what the transform got for it.
func (m *mapper) nameRow(t *task, row int) string {
	position := positions(t.carried)[row]
	name := fmt.Sprint("row ", uint64(m.run.FirstRow)+position)
	if m.run.RowIDs {
		address := rowIDs(t.carried)[row]
		name = fmt.Sprintf("row %d of fragment %d", uint32(address), address>>32)
	}
	var details, inputs []string
	if file := m.run.fileAt(position); file != "" {
		details = append(details, "in "+text.Shorten(file, maxFileBytes))
	}
	for i, input := range m.reads {
		inputs = append(inputs, input+"="+briefly(t.input.Column(i), row))
	}
	if len(inputs) > 0 {
		details = append(details, text.Shorten(strings.Join(inputs, ", "), maxInputsBytes))
	}
	if len(details) == 0 {
		return name
	}
	return strings.ToValidUTF8(fmt.Sprintf("%s (%s)", name, strings.Join(details, "; ")), "?")
}

// briefly spells a value on one short line, at a cost that does not grow with it.
func briefly(values arrow.Array, row int) string {
	if values.IsNull(row) {
		return "null"
	}
	switch values := values.(type) {
	case array.StringLike:
		return strconv.Quote(text.Shorten(values.Value(row), maxValueBytes))
	case interface{ Value(int) []byte }:
		return "<" + humanize.Bytes(uint64(len(values.Value(row)))) + ">"
	case *array.Dictionary:
		return briefly(values.Dictionary(), values.GetValueIndex(row))
	case array.ExtensionArray:
		return briefly(values.Storage(), row)
	case array.ListLike:
		start, end := values.ValueOffsets(row)
		return fmt.Sprintf("<list of %d>", end-start)
	case *array.Struct:
		fields := make([]string, values.NumField())
		for i := range fields {
			fields[i] = briefly(values.Field(i), row)
		}
		return "{" + text.Shorten(strings.Join(fields, ", "), 2*maxValueBytes) + "}"
	}
	return values.ValueStr(row)
}
