package sink

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio"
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
	plan   *columnPlan
	schema *arrow.Schema
	file   *lanceio.Writer
	read   *readRows
	old    oldValues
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
			err = a.file.Write(run)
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

func (a *aligner) finish() ([]File, error) {
	defer a.old.release()
	for a.next < a.end {
		if _, err := a.window(nil, 0, nil, a.end); err != nil {
			return nil, err
		}
	}
	return a.file.Close()
}

func (a *aligner) abort() {
	a.old.release()
	a.file.Abort()
}

// window writes some rows from a.next on, at most up to limit, and returns how many computed ones it used.
// Those are values[offset:], at the given addresses.
func (a *aligner) window(values arrow.RecordBatch, offset int, rows []uint64, limit uint64) (int, error) {
	var fillBytes int64
	for _, fill := range a.plan.fills {
		fillBytes += arrowx.ArrayBytes(fill)
	}
	stop := min(limit, a.next+uint64(min(windowRows, windowBytes/(fillBytes+1)+1)))
	old, stop, err := a.old.between(a.next, stop)
	if err != nil {
		return 0, err
	}
	var oldRows []uint64
	if old != nil {
		defer old.Release()
		oldRows = addresses(old)
	}
	count, _ := slices.BinarySearch(rows, stop)
	forNew, forExisting := a.sources(rows[:count], oldRows, stop)

	batch, err := arrowx.BuildBatch(a.schema, int64(stop-a.next), func(i int) (arrow.Array, error) {
		pieces := []arrow.Array{a.plan.fills[i]}
		if count > 0 {
			pieces = append(pieces, array.NewSlice(values.Column(i), int64(offset), int64(offset+count)))
			defer pieces[1].Release()
		}
		if !a.plan.existing[i] {
			return pick(pieces, forNew)
		}
		field := a.schema.Field(i)
		if old != nil {
			pieces = append(pieces, old.Column(old.Schema().FieldIndices(field.Name)[0]))
		}
		padding := padding(field)
		defer padding.Release()
		return pick(append(pieces, padding), forExisting)
	})
	if err != nil {
		return 0, err
	}
	defer batch.Release()
	a.next = stop
	return count, a.file.Write(batch)
}

// sources says where each row up to stop takes its value from, in a new column and in one that exists.
// The indices count through the fill, the computed rows, the old rows and the padding for deleted ones.
func (a *aligner) sources(computed, old []uint64, stop uint64) (forNew, forExisting []int32) {
	const fill = 0
	forNew, forExisting = make([]int32, stop-a.next), make([]int32, stop-a.next)
	for i := range forExisting {
		forExisting[i] = int32(1 + len(computed) + len(old))
	}
	for i, row := range old {
		if forExisting[row-a.next] = int32(1 + len(computed) + i); a.read.Contains(row) {
			forExisting[row-a.next] = fill
		}
	}
	for i, row := range computed {
		forNew[row-a.next], forExisting[row-a.next] = int32(1+i), int32(1+i)
	}
	return forNew, forExisting
}

func pick(pieces []arrow.Array, indices []int32) (arrow.Array, error) {
	all, err := arrowx.Concat(arrowx.Pool, pieces)
	if err != nil {
		return nil, failure.BadInput.Wrap(err)
	}
	defer all.Release()
	return arrowx.Take(arrowx.Pool, all, indices)
}

// padding is the value of a deleted row: null, or zero where that is not allowed.
func padding(field arrow.Field) arrow.Array {
	if field.Nullable {
		return arrowx.Nulls(nil, field.Type, 1)
	}
	builder := array.NewBuilder(arrowx.Pool, field.Type)
	defer builder.Release()
	builder.AppendEmptyValue()
	return builder.NewArray()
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
	for !o.ended && (o.batch == nil || o.batch.NumRows() == 0 || addresses(o.batch)[o.batch.NumRows()-1] < from) {
		if o.ended = !o.reader.Next(); !o.ended {
			o.batch = o.reader.RecordBatch()
		}
	}
	if o.ended {
		return nil, stop, o.reader.Err()
	}
	rows := addresses(o.batch)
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
