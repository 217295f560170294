package columnfile

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	// windowRows and windowBytes bound the rows that are pieced together at once.
	windowRows  = 4096
	windowBytes = 8 << 20
	// directRows is the shortest run of neighbouring rows that is worth writing as it is.
	directRows = 256
)

// aligner writes one value for every physical row of a fragment, given the computed rows in order.
// It holds one window at a time, however long the gaps between them are.
type aligner struct {
	columns []column
	schema  *arrow.Schema
	emit    func(arrow.RecordBatch) error
	read    *ReadRows
	old     oldValues
	// next and end are the addresses of the first row still to write and of the fragment's end.
	next, end uint64
}

// write takes computed values and their ascending addresses.
func (a *aligner) write(values arrow.RecordBatch, rows []uint64) error {
	for i, row := range rows {
		if row < a.next || row >= a.end || i > 0 && row <= rows[i-1] {
			return failure.Transform.Errorf("row address %d is repeated, out of order or outside its fragment", row)
		}
	}
	for done := 0; done < len(rows); {
		count := 0
		for done+count < len(rows) && rows[done+count] == a.next+uint64(count) {
			count++
		}
		var err error
		if done+count == len(rows) || count >= directRows {
			run := values.NewSlice(int64(done), int64(done+count))
			err = a.emit(run)
			run.Release()
			a.next += uint64(count)
		} else {
			count, err = a.window(values, done, rows[done:], rows[len(rows)-1]+1)
		}
		if err != nil {
			return err
		}
		done += count
	}
	return nil
}

// finish writes the rows that follow the last computed one.
func (a *aligner) finish() error {
	for a.next < a.end {
		if _, err := a.window(nil, 0, nil, a.end); err != nil {
			return err
		}
	}
	return nil
}

// window writes some rows from a.next on, at most up to limit, and returns how many computed ones it used.
// Those are values[offset:], at the given addresses.
func (a *aligner) window(values arrow.RecordBatch, offset int, rows []uint64, limit uint64) (int, error) {
	var fillBytes int64
	for _, column := range a.columns {
		fillBytes += arrowx.ArrayBytes(column.fill)
	}
	stop := min(limit, a.next+uint64(min(windowRows, windowBytes/(fillBytes+1)+1)))
	old, stop, err := a.old.between(a.next, stop)
	if err != nil {
		return 0, err
	}
	var oldRows []uint64
	if old != nil {
		defer old.Release()
		if old, err = asBlobValues(old, a.schema); err != nil {
			return 0, err
		}
		defer old.Release()
		oldRows = Addresses(old)
	}
	count, _ := slices.BinarySearch(rows, stop)
	forNew, forExisting, kept := a.origins(rows[:count], oldRows, stop)

	batch, err := arrowx.BuildBatch(a.schema, int64(stop-a.next), func(i int) (_ arrow.Array, err error) {
		column, field := a.columns[i], a.schema.Field(i)
		pieces := [originCount]arrow.Array{filled: column.fill, padded: column.padding}
		if count > 0 {
			pieces[computed] = array.NewSlice(values.Column(i), int64(offset), int64(offset+count))
			defer pieces[computed].Release()
		}
		if !column.exists {
			return interleave(pieces, forNew)
		}
		if !field.Nullable && column.fillsNull && slices.Contains(forExisting, filled) {
			return nil, failure.BadInput.Errorf("the steps omitted a row, and column %q cannot be null; give it a fill", field.Name)
		}
		if len(kept) > 0 {
			if pieces[unchanged], err = arrowx.Take(arrowx.Pool, old.Column(old.Schema().FieldIndices(field.Name)[0]), kept); err != nil {
				return nil, err
			}
			pieces[unchanged] = column.storable(pieces[unchanged])
			defer pieces[unchanged].Release()
		}
		return interleave(pieces, forExisting)
	})
	if err != nil {
		return 0, err
	}
	defer batch.Release()
	a.next = stop
	return count, a.emit(batch)
}

// origin is where a row takes its value from.
type origin uint8

const (
	filled origin = iota
	padded
	computed
	unchanged
	originCount
)

// origins describes the rows up to stop, in a new column and in one that exists. Kept are the old rows that stay unchanged.
func (a *aligner) origins(rows, old []uint64, stop uint64) (forNew, forExisting []origin, kept []int32) {
	forNew, forExisting = make([]origin, stop-a.next), slices.Repeat([]origin{padded}, int(stop-a.next))
	for _, row := range rows {
		forNew[row-a.next], forExisting[row-a.next] = computed, computed
	}
	for i, row := range old {
		switch at := row - a.next; {
		case forExisting[at] == computed:
		case a.read.Contains(row):
			forExisting[at] = filled
		default:
			forExisting[at], kept = unchanged, append(kept, int32(i))
		}
	}
	return forNew, forExisting, kept
}

// interleave repeats the fill and the padding, and takes the other pieces' values in turn.
// A piece that no row uses is left out, so that it cannot overflow a dictionary.
func interleave(pieces [originCount]arrow.Array, origins []origin) (arrow.Array, error) {
	var used []arrow.Array
	var next [originCount]int32
	var length int32
	for from, piece := range pieces {
		if slices.Contains(origins, origin(from)) {
			used, next[from], length = append(used, piece), length, length+int32(piece.Len())
		}
	}
	indices := make([]int32, len(origins))
	for row, from := range origins {
		if indices[row] = next[from]; from >= computed {
			next[from]++
		}
	}
	all, err := arrowx.Concat(arrowx.Pool, used)
	if err != nil {
		return nil, failure.BadInput.Wrap(err)
	}
	defer all.Release()
	return arrowx.Take(arrowx.Pool, all, indices)
}

// oldValues streams the values that a fragment's live rows have now. It reads nothing until a gap needs one.
type oldValues struct {
	scan   func() (array.RecordReader, error)
	reader array.RecordReader
	batch  arrow.RecordBatch
	ended  bool
}

// between returns the rows from one address up to stop, or nil, and lowers stop to where its batch ends.
func (o *oldValues) between(from, stop uint64) (arrow.RecordBatch, uint64, error) {
	if o.scan == nil {
		return nil, stop, nil
	}
	if o.reader == nil {
		var err error
		if o.reader, err = o.scan(); err != nil {
			return nil, 0, err
		}
	}
	for !o.ended && (o.batch == nil || o.batch.NumRows() == 0 || Addresses(o.batch)[o.batch.NumRows()-1] < from) {
		if o.ended = !o.reader.Next(); !o.ended {
			o.batch = o.reader.RecordBatch()
		}
	}
	if o.ended {
		return nil, stop, o.reader.Err()
	}
	rows := Addresses(o.batch)
	stop = min(stop, rows[len(rows)-1]+1)
	first, _ := slices.BinarySearch(rows, from)
	end, _ := slices.BinarySearch(rows, stop)
	if first == end {
		return nil, stop, nil
	}
	return o.batch.NewSlice(int64(first), int64(end)), stop, nil
}

func (o *oldValues) release() {
	if o.reader != nil {
		o.reader.Release()
		o.reader = nil
	}
}
