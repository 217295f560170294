// Package rowkey hashes and compares rows of Arrow columns, bit for bit, and matches a source's keys with a table's.
package rowkey

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Key is a 128-bit hash of a row's values. It depends on their types. Tables store it, so it must never change.
type Key struct{ High, Low uint64 }

// Of yields the key of each of the columns' rows.
func Of(columns []arrow.Array, rows int) iter.Seq2[int, Key] {
	return func(yield func(int, Key) bool) {
		encode := rowEncoder(columns)
		var encoded []byte
		for row := range rows {
			encoded = encode(encoded[:0], row)
			if sum := xxh3.Hash128(encoded); !yield(row, Key{sum.Hi, sum.Lo}) {
				return
			}
		}
	}
}

// Columns takes the key's columns from a batch, in the key's types. It refuses a null, and says in which of the batch's rows.
func Columns(batch arrow.RecordBatch, key *arrow.Schema) (_ arrow.RecordBatch, nullRow int, err error) {
	nullRow = -1
	keys, err := arrowx.BuildBatch(key, batch.NumRows(), func(i int) (arrow.Array, error) {
		field := key.Field(i)
		column := batch.Column(batch.Schema().FieldIndices(field.Name)[0])
		if nullRow = firstNull(column); nullRow >= 0 {
			return nil, failure.BadInput.Errorf("the key column %q is null", field.Name)
		}
		column, err := arrowx.Cast(arrowx.Pool, column, field.Type)
		if err != nil {
			return nil, failure.BadInput.Errorf("the key column %q: %w", field.Name, err)
		}
		return column, nil
	})
	return keys, nullRow, err
}

func firstNull(column arrow.Array) int {
	if _, isDictionary := column.(*array.Dictionary); column.NullN() == 0 && !isDictionary {
		return -1
	}
	encode, encoded := encoderOf(column), []byte(nil)
	for row := range column.Len() {
		if encoded = encode(encoded[:0], row); encoded[0] == null {
			return row
		}
	}
	return -1
}

// Equal returns a test of whether a row of a has the values of a row of b. Their types must be the same.
func Equal(a, b []arrow.Array) func(inA, inB int) bool {
	encodeA, encodeB := rowEncoder(a), rowEncoder(b)
	var ofA, ofB []byte
	return func(inA, inB int) bool {
		ofA, ofB = encodeA(ofA[:0], inA), encodeB(ofB[:0], inB)
		return bytes.Equal(ofA, ofB)
	}
}

// encoder appends one value, such that no other value's bytes begin with its bytes.
type encoder func(to []byte, row int) []byte

// The marks that begin a value. Packed stands for a list's items, none of them null, without marks of their own.
const (
	null = iota
	valid
	packed
)

func rowEncoder(columns []arrow.Array) encoder {
	encoders := make([]encoder, len(columns))
	for i, column := range columns {
		encoders[i] = encoderOf(column)
	}
	if len(encoders) == 1 {
		return encoders[0]
	}
	return func(to []byte, row int) []byte {
		for _, encode := range encoders {
			to = encode(to, row)
		}
		return to
	}
}

func encoderOf(column arrow.Array) encoder {
	if extension, ok := column.(array.ExtensionArray); ok {
		return encoderOf(extension.Storage())
	}
	encode := validEncoder(column)
	if column.NullN() == 0 {
		return encode
	}
	return func(to []byte, row int) []byte {
		if column.IsNull(row) {
			return append(to, null)
		}
		return encode(to, row)
	}
}

func validEncoder(column arrow.Array) encoder {
	if values, width := fixedBytes(column); width > 0 {
		return func(to []byte, row int) []byte { return append(append(to, valid), values[row*width:][:width]...) }
	}
	switch column := column.(type) {
	case *array.Null:
		return func(to []byte, _ int) []byte { return append(to, null) }
	case *array.Boolean:
		return func(to []byte, row int) []byte {
			if column.Value(row) {
				return append(to, valid, 1)
			}
			return append(to, valid, 0)
		}
	case *array.Dictionary:
		entry := encoderOf(column.Dictionary())
		return func(to []byte, row int) []byte { return entry(to, column.GetValueIndex(row)) }
	case *array.Struct:
		fields := make([]arrow.Array, column.NumField())
		for i := range fields {
			fields[i] = column.Field(i)
		}
		encode := rowEncoder(fields)
		return func(to []byte, row int) []byte { return encode(append(to, valid), row) }
	case array.ListLike:
		return listEncoder(column)
	case interface{ Value(int) string }:
		return func(to []byte, row int) []byte { return appendSized(to, column.Value(row)) }
	case interface{ Value(int) []byte }:
		return func(to []byte, row int) []byte { return appendSized(to, column.Value(row)) }
	}
	return func(to []byte, row int) []byte { return appendSized(to, column.ValueStr(row)) }
}

func appendSized[T string | []byte](to []byte, value T) []byte {
	return append(binary.AppendUvarint(append(to, valid), uint64(len(value))), value...)
}

// fixedBytes returns the values of a column whose type takes a whole number of bytes, or else a width of 0.
func fixedBytes(column arrow.Array) (values []byte, width int) {
	t, ok := column.DataType().(arrow.FixedWidthDataType)
	if !ok || t.ID() == arrow.DICTIONARY || t.BitWidth() < 8 || column.Len() == 0 {
		return nil, 0
	}
	width = t.BitWidth() / 8
	return arrowx.BufferBytes(column.Data(), 1)[column.Data().Offset()*width:], width
}

func listEncoder(column array.ListLike) encoder {
	items := column.ListValues()
	item, mayBeNull := encoderOf(items), items.NullN() > 0
	values, width := fixedBytes(items)
	return func(to []byte, row int) []byte {
		start, end := column.ValueOffsets(row)
		to = binary.AppendUvarint(append(to, valid), uint64(end-start))
		isPacked := width > 0 && start < end
		for i := start; i < end && isPacked && mayBeNull; i++ {
			isPacked = items.IsValid(int(i))
		}
		if isPacked {
			return append(append(to, packed), values[int(start)*width:int(end)*width]...)
		}
		for i := start; i < end; i++ {
			to = item(to, int(i))
		}
		return to
	}
}
