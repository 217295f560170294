package arrowx

import (
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Take returns the values at indices. A negative index gives a null, with valid zeros in its non-nullable children.
func Take(mem memory.Allocator, values arrow.Array, indices []int32) (arrow.Array, error) {
	rows, err := selectIndices(indices, values.Len())
	if err != nil {
		return nil, err
	}
	return rows.from(mem, values)
}

// TakeBatch is [Take] for every column.
func TakeBatch(mem memory.Allocator, batch arrow.RecordBatch, indices []int32) (arrow.RecordBatch, error) {
	rows, err := selectIndices(indices, int(batch.NumRows()))
	if err != nil {
		return nil, err
	}
	return rows.fromBatch(mem, batch)
}

// FilterBatch returns the rows where mask is true. A null in mask drops the row.
func FilterBatch(mem memory.Allocator, batch arrow.RecordBatch, mask *array.Boolean) (arrow.RecordBatch, error) {
	rows, err := selectMask(mask, int(batch.NumRows()))
	if err != nil {
		return nil, err
	}
	return rows.fromBatch(mem, batch)
}

// Concat joins one or more arrays for which [SameType] holds. The result has the first one's type.
func Concat(mem memory.Allocator, arrays []arrow.Array) (arrow.Array, error) {
	if len(arrays) == 0 {
		return nil, errors.New("no arrays to concatenate")
	}
	if len(arrays) == 1 {
		arrays[0].Retain()
		return arrays[0], nil
	}
	var rows selection
	for i, values := range arrays {
		rows.add(i, 0, values.Len())
	}
	return rows.fromSeveral(mem, arrays)
}

func (s selection) fromSeveral(mem memory.Allocator, arrays []arrow.Array) (arrow.Array, error) {
	t := arrays[0].DataType()
	sources := make([]arrow.ArrayData, 0, len(arrays))
	defer func() { releaseAll(sources) }()
	for _, values := range arrays {
		if !SameType(t, values.DataType()) {
			return nil, fmt.Errorf("cannot concatenate %s and %s", FormatType(t), FormatType(values.DataType()))
		}
		source, err := cast(mem, values.Data(), t, allVisible, false)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return toArray(gather(mem, t, sources, s))
}

// Place is a row of one of several batches.
type Place struct{ Batch, Row int32 }

// TakeAcross returns the rows at one or more places in batches with the same columns, without joining those first.
func TakeAcross(mem memory.Allocator, batches []arrow.RecordBatch, places []Place) (arrow.RecordBatch, error) {
	// Only the batches in use become sources, so that the others cost nothing.
	var used []arrow.RecordBatch
	rows, sources := selection{spans: make([]span, 0, len(places))}, map[int32]int{}
	for _, place := range places {
		source, isUsed := sources[place.Batch]
		if !isUsed {
			source, sources[place.Batch], used = len(used), len(used), append(used, batches[place.Batch])
		}
		rows.add(source, int(place.Row), 1)
	}
	if len(used) == 1 {
		return rows.fromBatch(mem, used[0])
	}
	pieces := make([]arrow.Array, len(used))
	return BuildBatch(used[0].Schema(), int64(len(places)), func(column int) (arrow.Array, error) {
		for i, batch := range used {
			if batch.NumCols() != used[0].NumCols() {
				return nil, fmt.Errorf("cannot take from batches of %d and %d columns", used[0].NumCols(), batch.NumCols())
			}
			pieces[i] = batch.Column(column)
		}
		taken, err := rows.fromSeveral(mem, pieces)
		return taken, inColumn(used[0].ColumnName(column), err)
	})
}

// ConcatBatches joins one or more batches with the same columns. The result has the first one's schema.
func ConcatBatches(mem memory.Allocator, batches []arrow.RecordBatch) (arrow.RecordBatch, error) {
	if len(batches) == 0 {
		return nil, errors.New("no batches to concatenate")
	}
	var rows int64
	for _, batch := range batches {
		if batch.NumCols() != batches[0].NumCols() {
			return nil, fmt.Errorf("cannot concatenate batches of %d and %d columns", batches[0].NumCols(), batch.NumCols())
		}
		rows += batch.NumRows()
	}
	pieces := make([]arrow.Array, len(batches))
	return BuildBatch(batches[0].Schema(), rows, func(column int) (arrow.Array, error) {
		for i, batch := range batches {
			pieces[i] = batch.Column(column)
		}
		joined, err := Concat(mem, pieces)
		return joined, inColumn(batches[0].ColumnName(column), err)
	})
}

// Nulls returns n nulls of a type, with valid zeros in its non-nullable children.
func Nulls(mem memory.Allocator, t arrow.DataType, n int) arrow.Array {
	var rows selection
	rows.add(nullRows, 0, n)
	nulls, err := toArray(gather(mem, t, nil, rows))
	if err != nil {
		panic(err) // Only copied values can overflow, and there are none.
	}
	return nulls
}

// Repeat returns n copies of an array's only value.
func Repeat(mem memory.Allocator, value arrow.Array, n int) (arrow.Array, error) {
	if value.Len() != 1 {
		return nil, fmt.Errorf("cannot repeat an array of %d values", value.Len())
	}
	width, fixed := byteWidth(storage(value.DataType()))
	if !fixed || value.IsNull(0) {
		return Take(mem, value, make([]int32, n))
	}
	out := parts{buffers: []*memory.Buffer{nil}}
	defer out.release()
	bytes := out.addBuffer(NewDirtyBuffer(mem, n*width))
	filled := copy(bytes, BufferBytes(value.Data(), 1)[value.Data().Offset()*width:][:width])
	for filled < len(bytes) {
		filled += copy(bytes[filled:], bytes[:filled])
	}
	return toArray(out.build(value.DataType(), n), nil)
}

func inColumn(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("column %q: %w", name, err)
}

// The sources of spans that copy nothing.
const (
	nullRows = -1
	zeroRows = -2 // valid, and zero or empty
)

// span is a run of rows from one source array.
type span struct{ source, start, n int }

// selection lists the rows of a new array.
type selection struct {
	spans []span
	rows  int
}

func (s *selection) add(source, start, n int) {
	if n == 0 {
		return
	}
	s.rows += n
	if len(s.spans) > 0 {
		last := &s.spans[len(s.spans)-1]
		if last.source == source && (source < 0 || last.start+last.n == start) {
			last.n += n
			return
		}
	}
	s.spans = append(s.spans, span{source, start, n})
}

func selectIndices(indices []int32, length int) (selection, error) {
	runs := 1
	for i := 1; i < len(indices); i++ {
		if indices[i] != indices[i-1]+1 {
			runs++
		}
	}
	rows := selection{spans: make([]span, 0, runs)}
	for _, index := range indices {
		switch {
		case index < 0:
			rows.add(nullRows, 0, 1)
		case int(index) < length:
			rows.add(0, int(index), 1)
		default:
			return rows, fmt.Errorf("index %d is outside %d rows", index, length)
		}
	}
	return rows, nil
}

func selectMask(mask *array.Boolean, length int) (selection, error) {
	if mask.Len() != length {
		return selection{}, fmt.Errorf("a mask of %d rows cannot filter %d", mask.Len(), length)
	}
	if length == 0 {
		return selection{}, nil
	}
	truth, valid, first := BufferBytes(mask.Data(), 1), validity(mask.Data()), mask.Data().Offset()
	if valid == nil {
		valid = truth
	}
	indices, kept := make([]int32, bitutil.CountSetBits(truth, first, length)+1), 0
	for i := range length {
		bit := first + i
		indices[kept] = int32(i)
		kept += int((truth[bit>>3] & valid[bit>>3]) >> (bit & 7) & 1)
	}
	return selectIndices(indices[:kept], length)
}

func (s selection) from(mem memory.Allocator, values arrow.Array) (arrow.Array, error) {
	// A slice keeps its whole parent alive, so only a large one is shared.
	if len(s.spans) == 1 && s.spans[0].source == 0 && 2*s.rows >= values.Len() {
		return array.NewSlice(values, int64(s.spans[0].start), int64(s.spans[0].start+s.rows)), nil
	}
	return toArray(gather(mem, values.DataType(), []arrow.ArrayData{values.Data()}, s))
}

func (s selection) fromBatch(mem memory.Allocator, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	return BuildBatch(batch.Schema(), int64(s.rows), func(i int) (arrow.Array, error) {
		values, err := s.from(mem, batch.Column(i))
		return values, inColumn(batch.ColumnName(i), err)
	})
}
