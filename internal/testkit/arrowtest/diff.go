package arrowtest

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// RequireSame fails the test at the first difference that Diff finds.
func RequireSame(t testing.TB, want, got arrow.Table) {
	t.Helper()
	if diff := Diff(want, got); diff != "" {
		t.Fatalf("tables differ (want != got): %s", diff)
	}
}

// Diff describes the first difference in column names, types or values, or returns "".
// It ignores metadata, nullability flags, list child names, batch boundaries, the order of a dictionary's
// entries and whatever lies under a null. NaN equals NaN; -0.0 differs from 0.0.
func Diff(want, got arrow.Table) string {
	if a, b := columnNames(want), columnNames(got); !slices.Equal(a, b) {
		return fmt.Sprintf("columns: %q != %q", a, b)
	}
	for i, field := range want.Schema().Fields() {
		if a, b := describe(field.Type), describe(got.Schema().Field(i).Type); a != b {
			return fmt.Sprintf("type of %s: %s != %s", field.Name, a, b)
		}
	}
	if want.NumRows() != got.NumRows() {
		return fmt.Sprintf("row count: %d != %d", want.NumRows(), got.NumRows())
	}
	for i, field := range want.Schema().Fields() {
		if diff := diffChunks(want.Column(i).Data().Chunks(), got.Column(i).Data().Chunks(), int(want.NumRows())); diff != "" {
			return field.Name + diff
		}
	}
	return ""
}

// DiffArrays is Diff for two arrays.
func DiffArrays(want, got arrow.Array) string {
	if a, b := describe(want.DataType()), describe(got.DataType()); a != b {
		return fmt.Sprintf("type: %s != %s", a, b)
	}
	if want.Len() != got.Len() {
		return fmt.Sprintf("length: %d != %d", want.Len(), got.Len())
	}
	return diffChunks([]arrow.Array{want}, []arrow.Array{got}, want.Len())
}

func columnNames(table arrow.Table) []string {
	var names []string
	for _, field := range table.Schema().Fields() {
		names = append(names, field.Name)
	}
	return names
}

func describe(t arrow.DataType) string {
	switch t := t.(type) {
	case arrow.ExtensionType:
		return describe(t.StorageType())
	case *arrow.MapType:
		return fmt.Sprintf("map<%s, %s>", describe(t.KeyType()), describe(t.ItemType()))
	case *arrow.FixedSizeListType:
		return fmt.Sprintf("fixed_size_list<%s, %d>", describe(t.Elem()), t.Len())
	case arrow.ListLikeType:
		return fmt.Sprintf("%s<%s>", t.Name(), describe(t.Elem()))
	case *arrow.StructType:
		var fields []string
		for _, field := range t.Fields() {
			fields = append(fields, fmt.Sprintf("%q: %s", field.Name, describe(field.Type)))
		}
		return "struct<" + strings.Join(fields, ", ") + ">"
	}
	return t.String()
}

func diffChunks(a, b []arrow.Array, rows int) string {
	i, j := 0, 0
	for row := range rows {
		for i == a[0].Len() {
			a, i = a[1:], 0
		}
		for j == b[0].Len() {
			b, j = b[1:], 0
		}
		if diff := diffValues(a[0], i, b[0], j); diff != "" {
			return fmt.Sprintf("[%d]%s", row, diff)
		}
		i, j = i+1, j+1
	}
	return ""
}

// resolve looks through extension types and dictionaries.
func resolve(a arrow.Array, i int) (_ arrow.Array, _ int, null bool) {
	if a.DataType().ID() == arrow.NULL || a.IsNull(i) {
		return a, i, true
	}
	switch a := a.(type) {
	case array.ExtensionArray:
		return resolve(a.Storage(), i)
	case *array.Dictionary:
		return resolve(a.Dictionary(), a.GetValueIndex(i))
	}
	return a, i, false
}

func diffValues(a arrow.Array, i int, b arrow.Array, j int) string {
	a, i, aNull := resolve(a, i)
	b, j, bNull := resolve(b, j)
	if aNull && bNull {
		return ""
	}
	if !aNull && !bNull {
		switch a := a.(type) {
		case *array.Struct:
			for k, field := range a.DataType().(*arrow.StructType).Fields() {
				if diff := diffValues(a.Field(k), i, b.(*array.Struct).Field(k), j); diff != "" {
					return "." + field.Name + diff
				}
			}
			return ""
		case array.ListLike:
			return diffLists(a, i, b.(array.ListLike), j)
		}
		if sameLeaf(a, i, b, j) {
			return ""
		}
	}
	return fmt.Sprintf(": %.200q != %.200q", spell(a, i), spell(b, j))
}

// spell survives arrow-go's JSON for a nested value, which panics on an infinity.
func spell(a arrow.Array, i int) (text string) {
	defer func() {
		if recover() != nil {
			text = "a " + a.DataType().Name()
		}
	}()
	return a.ValueStr(i)
}

func diffLists(a array.ListLike, i int, b array.ListLike, j int) string {
	aStart, aEnd := a.ValueOffsets(i)
	bStart, bEnd := b.ValueOffsets(j)
	if aEnd-aStart != bEnd-bStart {
		return fmt.Sprintf(": %d items != %d items", aEnd-aStart, bEnd-bStart)
	}
	for k := range int(aEnd - aStart) {
		if diff := diffValues(a.ListValues(), int(aStart)+k, b.ListValues(), int(bStart)+k); diff != "" {
			return fmt.Sprintf("[%d]%s", k, diff)
		}
	}
	return ""
}

func sameLeaf(a arrow.Array, i int, b arrow.Array, j int) bool {
	switch a := a.(type) {
	case *array.Boolean:
		return a.Value(i) == b.(*array.Boolean).Value(j)
	case interface{ Value(int) string }:
		return a.Value(i) == b.(interface{ Value(int) string }).Value(j)
	case interface{ Value(int) []byte }:
		return bytes.Equal(a.Value(i), b.(interface{ Value(int) []byte }).Value(j))
	}
	return bytes.Equal(fixedBytes(a, i), fixedBytes(b, j)) || isNaN(a, i) && isNaN(b, j)
}

func fixedBytes(a arrow.Array, i int) []byte {
	width := a.DataType().(arrow.FixedWidthDataType).Bytes()
	return a.Data().Buffers()[1].Bytes()[(a.Data().Offset()+i)*width:][:width]
}

func isNaN(a arrow.Array, i int) bool {
	switch a := a.(type) {
	case *array.Float16:
		return a.Value(i).IsNaN()
	case *array.Float32:
		return math.IsNaN(float64(a.Value(i)))
	case *array.Float64:
		return math.IsNaN(a.Value(i))
	}
	return false
}
