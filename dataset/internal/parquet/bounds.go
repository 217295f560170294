package parquet

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Bounds returns what a row group's statistics prove about a column, or a field within structs.
// The scalars have the field's type, or a dictionary's value type.
// It reports false for anything else: a list, a whole struct, an unknown or ambiguous name.
func (f *File) Bounds(rowGroup int, path []string) (expr.Bounds, bool) {
	leaf := findLeaf(f.columns, path)
	if leaf == nil || rowGroup < 0 || rowGroup >= len(f.footer.RowGroups) {
		return expr.Bounds{}, false
	}
	if leaf.field.Type.ID() == arrow.NULL {
		return expr.Bounds{MayHaveNull: true}, true
	}
	chunk := &f.footer.RowGroups[rowGroup].Chunks[leaf.index]
	stats, dataType := chunk.Statistics, leaf.field.Type
	if dictionary, ok := dataType.(*arrow.DictionaryType); ok {
		dataType = dictionary.ValueType
		// Arrow C++ miscounted a dictionary array's nulls, and later took its bounds from the first batch alone.
		if f.writer.before("parquet-cpp", 11) {
			stats = thrift.Statistics{Nulls: -1, NaNs: -1}
		}
	}

	var b expr.Bounds
	low, high := f.storedBounds(leaf, chunk, stats)
	switch {
	case arrow.IsBaseBinary(dataType.ID()) || dataType.ID() == arrow.FIXED_SIZE_BINARY:
		b.Min, b.Max = binaryBounds(dataType, low, high)
		// arrow-go leaves out a batch that holds nothing but empty strings.
		if f.writer.name == "parquet-go" && leaf.element.Type == thrift.ByteArray {
			b.Min = nil
		}
	default:
		b.Min, b.Max = numberBounds(leaf, low, high)
	}
	hasBound := len(stats.Min)+len(stats.Max)+len(stats.LegacyMin)+len(stats.LegacyMax) > 0
	b.MayHaveValue = stats.Nulls != chunk.Entries || hasBound
	// Writers disagree on whether a null struct counts as a null of its fields.
	underNullable := leaf.def > 1 || leaf.def == 1 && !leaf.field.Nullable
	b.MayHaveNull = underNullable || leaf.def == 1 && stats.Nulls != 0
	b.MayHaveNaN = b.MayHaveValue && arrow.IsFloating(dataType.ID()) && stats.NaNs != 0
	return b, true
}

func findLeaf(fields []*node, path []string) *node {
	if len(path) == 0 {
		return nil
	}
	named := func(n *node) bool { return n.field.Name == path[0] }
	i := slices.IndexFunc(fields, named)
	switch {
	case i < 0 || slices.ContainsFunc(fields[i+1:], named):
		return nil
	case fields[i].field.Type.ID() == arrow.STRUCT:
		return findLeaf(fields[i].children, path[1:])
	case fields[i].element != nil && len(path) == 1:
		return fields[i]
	}
	return nil
}

// storedBounds returns the encoded bounds if they were found in the order that Arrow compares by.
func (f *File) storedBounds(leaf *node, chunk *thrift.Chunk, stats thrift.Statistics) (low, high []byte) {
	e := leaf.element
	isBytes := e.Type == thrift.ByteArray || e.Type == thrift.FixedLenByteArray
	var order thrift.Order
	if len(f.footer.Orders) == len(f.leaves) {
		order = f.footer.Orders[leaf.index]
	}
	switch kind := e.Logical.Kind; {
	case e.Type == thrift.Int96 || kind == thrift.Interval || kind == thrift.Other: // They have no order.
		return nil, nil
	case kind == thrift.Decimal && isBytes && f.writer.before("parquet-cpp", 4): // It got negative numbers wrong.
		return nil, nil
	case strings.HasPrefix(f.writer.name, "fastparquet") && chunk.DictionaryOffset > 0: // It goes by the order of the categories.
		return nil, nil
	case order == thrift.FloatTotalOrder && arrow.IsFloating(leaf.field.Type.ID()):
		return stats.Min, stats.Max
	case order != thrift.TypeOrder && len(f.footer.Orders) > 0:
		return nil, nil
	case isBytes || e.Logical.Unsigned:
		// Signed comparison, the only kind before column orders were declared, is wrong for these.
		if order != thrift.TypeOrder {
			return nil, nil
		}
	case stats.Min == nil && stats.Max == nil:
		return stats.LegacyMin, stats.LegacyMax
	}
	return stats.Min, stats.Max
}

// binaryBounds keeps a bound whose partner is absent, as writers drop each one that is too long.
func binaryBounds(dataType arrow.DataType, low, high []byte) (scalar.Scalar, scalar.Scalar) {
	if low != nil && high != nil && bytes.Compare(low, high) > 0 {
		return nil, nil
	}
	bound := func(value []byte) scalar.Scalar {
		if value == nil {
			return nil
		}
		buffer := memory.NewBufferBytes(value)
		switch t := dataType.(type) {
		case *arrow.FixedSizeBinaryType:
			if len(value) == t.ByteWidth {
				return scalar.NewFixedSizeBinaryScalar(buffer, t)
			}
		case *arrow.StringType:
			if utf8.Valid(value) { // Truncation may have split a character.
				return scalar.NewStringScalarFromBuffer(buffer)
			}
		case *arrow.LargeStringType:
			if utf8.Valid(value) {
				return scalar.NewLargeStringScalarFromBuffer(buffer)
			}
		case *arrow.LargeBinaryType:
			return scalar.NewLargeBinaryScalar(buffer)
		default:
			return scalar.NewBinaryScalar(buffer, t)
		}
		return nil
	}
	return bound(low), bound(high)
}

// numberBounds gives both bounds or neither: whatever spoilt one, such as a NaN, may have spoilt the other.
func numberBounds(leaf *node, low, high []byte) (scalar.Scalar, scalar.Scalar) {
	dataType := leaf.field.Type
	if low, high = decodeBound(leaf, low), decodeBound(leaf, high); low == nil || high == nil {
		return nil, nil
	}
	if arrow.IsFloating(dataType.ID()) {
		least, most := floatOf(low), floatOf(high)
		if !(least <= most) {
			return nil, nil
		}
		// A zero of one sign may hide the other.
		if least == 0 {
			low[len(low)-1] = 0x80
		}
		if most == 0 {
			high[len(high)-1] = 0
		}
	} else if compareIntegers(low, high, arrow.IsUnsignedInteger(dataType.ID())) > 0 {
		return nil, nil
	}
	return scalarOf(dataType, low), scalarOf(dataType, high)
}

// decodeBound returns a new copy of a bound as Arrow lays it out, or nil if it is no value of the leaf's type.
func decodeBound(leaf *node, stored []byte) []byte {
	value := make([]byte, slotBytes(leaf.field.Type))
	if leaf.element.Type == thrift.ByteArray {
		if convertDecimal(value, stored) != nil {
			return nil
		}
		return value
	}
	if len(stored) != physicalWidth(leaf.element) || leaf.element.Type == thrift.Boolean && stored[0] > 1 {
		return nil
	}
	stored = bytes.Clone(stored) // aligned
	convert := conversionOf(leaf)
	if convert == nil {
		return stored
	}
	if l := leaf.element.Logical; l.Kind == thrift.Integer { // of 8 or 16 bits
		wide := arrow.GetData[int32](stored)[0]
		if !l.Unsigned {
			wide += 1 << (l.Bits - 1)
		}
		if wide>>l.Bits != 0 {
			return nil
		}
	}
	if convert(value, stored) != nil {
		return nil
	}
	return value
}

func floatOf(value []byte) float64 {
	switch len(value) {
	case 2:
		return float64(arrowx.FromHalf(arrow.GetData[uint16](value)[0]))
	case 4:
		return float64(arrow.GetData[float32](value)[0])
	}
	return arrow.GetData[float64](value)[0]
}

// compareIntegers compares little-endian integers of one length.
func compareIntegers(a, b []byte, unsigned bool) int {
	top := len(a) - 1
	if !unsigned && a[top] != b[top] {
		return cmp.Compare(int8(a[top]), int8(b[top]))
	}
	for top > 0 && a[top] == b[top] {
		top--
	}
	return cmp.Compare(a[top], b[top])
}

func scalarOf(dataType arrow.DataType, value []byte) scalar.Scalar {
	values := toArray(array.NewData(dataType, 1, []*memory.Buffer{nil, memory.NewBufferBytes(value)}, nil, 0, 0))
	defer values.Release()
	bound, err := scalar.GetScalar(values, 0)
	if err != nil {
		return nil
	}
	return bound
}
