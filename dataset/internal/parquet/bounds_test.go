package parquet

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

// bounds spells a field's bounds as MIN..MAX, with ? for an unknown one, and then what else it may hold.
func bounds(f *File, group int, path ...string) string {
	b, ok := f.Bounds(group, path)
	if !ok {
		return "none"
	}
	spell := func(bound scalar.Scalar) string {
		switch s := bound.(type) {
		case nil:
			return "?"
		case *scalar.Timestamp:
			return fmt.Sprint(s.Value, s.Type.(*arrow.TimestampType).Unit)
		case *scalar.Decimal128:
			return s.Value.ToString(s.Type.(*arrow.Decimal128Type).Scale)
		}
		return bound.String()
	}
	text := spell(b.Min) + ".." + spell(b.Max)
	if !b.MayHaveValue {
		text = "nothing"
	}
	if b.MayHaveNull {
		text += " null"
	}
	if b.MayHaveNaN {
		text += " NaN"
	}
	return text
}

func requireBounds(t *testing.T, data []byte, want map[string]string) {
	t.Helper()
	f, got := open(t, data), map[string]string{}
	for path := range want {
		got[path] = bounds(f, 0, strings.Split(path, "/")...)
	}
	require.Equal(t, want, got)
}

func TestBounds(t *testing.T) {
	files := load(t, generate(t, "statistics"))
	data := files["statistics"]
	requireBounds(t, files["none"], map[string]string{"int": "?..? null"})
	requireBounds(t, data, map[string]string{
		"int": "-5..7", "nullable": "1..2 null", "nulls": "nothing null", "nothing": "nothing null", "bool": "false..true",
		"nan": "3..3 NaN", "only_nan": "?..? NaN", "zero": "-0..0 NaN", "half": "-2..1 NaN",
		"u8": "1..200", "i16": "-300..3", "u32": "1..4294967295", "u64": "1..18446744073709551615",
		"text": "a..é", "long_max": "a..?", "long_min": "?..z", "blank": "..a", "large": "a..c", "fixed": "ab..ef",
		"category": "b..c null", "decimal": "-1.25..300.00", "seconds": "1000 ms..3000 ms", "nanos": "1 ns..3 ns",
		"point/x": "1..4 null", "a.b": "8..9", "point": "none", "list": "none", "list/element": "none", "int/x": "none", "a/b": "none",
	})

	changed := func(change func(name string, chunk *metadata.FileMetaData, column int)) []byte {
		return withFooter(t, data, func(f *metadata.FileMetaData) {
			for i, column := range f.RowGroups[0].Columns {
				if column.MetaData.Statistics != nil {
					change(column.MetaData.PathInSchema[0], f, i)
				}
			}
		})
	}
	t.Run("no count of nulls", func(t *testing.T) {
		requireBounds(t, changed(func(_ string, f *metadata.FileMetaData, i int) {
			f.RowGroups[0].Columns[i].MetaData.Statistics.NullCount = nil
		}), map[string]string{"int": "-5..7 null", "nulls": "?..? null"})
	})
	t.Run("one bound", func(t *testing.T) {
		requireBounds(t, changed(func(_ string, f *metadata.FileMetaData, i int) {
			f.RowGroups[0].Columns[i].MetaData.Statistics.MaxValue = nil
		}), map[string]string{"int": "?..?", "text": "a..?"})
	})
	t.Run("legacy bounds", func(t *testing.T) {
		requireBounds(t, changed(func(_ string, f *metadata.FileMetaData, i int) {
			s := f.RowGroups[0].Columns[i].MetaData.Statistics
			s.Min, s.Max, s.MinValue, s.MaxValue = s.MinValue, s.MaxValue, nil, nil
		}), map[string]string{"int": "-5..7", "text": "?..?", "u32": "?..?", "decimal": "?..?"})
	})
	t.Run("no column orders", func(t *testing.T) {
		requireBounds(t, withFooter(t, data, func(f *metadata.FileMetaData) { f.ColumnOrders = nil }),
			map[string]string{"int": "-5..7", "text": "?..?", "u32": "?..?"})
	})
	t.Run("impossible bounds", func(t *testing.T) {
		stored := map[string][2]string{
			"u32":   {"\xff\xff\xff\xff", "\x03\x00\x00\x00"}, // compared as signed
			"u8":    {"\xc8\xff\xff\xff", "\x03\x00\x00\x00"}, // extended as signed
			"text":  {"é", "z"},                               // compared as signed
			"large": {"a", "c\xc3"},                           // cut inside a character
			"fixed": {"a", "f"},
			"int":   {"\x01", "\x02"},
		}
		requireBounds(t, changed(func(name string, f *metadata.FileMetaData, i int) {
			s := f.RowGroups[0].Columns[i].MetaData.Statistics
			s.MinValue, s.MaxValue = []byte(stored[name][0]), []byte(stored[name][1])
		}), map[string]string{"u32": "?..?", "u8": "?..?", "text": "?..?", "large": "a..?", "fixed": "?..?", "int": "?..?"})
	})
	t.Run("faulty writer", func(t *testing.T) {
		requireBounds(t, withFooter(t, data, func(f *metadata.FileMetaData) { *f.CreatedBy = "parquet-cpp version 1.5.1-SNAPSHOT" }),
			map[string]string{"int": "-5..7", "decimal": "?..?", "category": "?..? null"})
		// For the categories 5, 1, 9 it writes the bounds 5 and 9.
		requireBounds(t, withFooter(t, data, func(f *metadata.FileMetaData) { *f.CreatedBy = "fastparquet-python version 2025.12.0 (build 0)" }),
			map[string]string{"int": "?..?", "bool": "false..true"})
	})
}

func TestBoundsOfArrowGo(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{{Name: "text", Type: arrow.BinaryTypes.String}}, nil)
	var batches []arrow.RecordBatch
	for _, text := range [][]byte{nil, []byte("m")} { // For these it writes the bounds m and m.
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes([]int32{0, int32(len(text))})), memory.NewBufferBytes(text)}
		column := toArray(array.NewData(arrow.BinaryTypes.String, 1, buffers, nil, 0, 0))
		batches = append(batches, array.NewRecordBatch(schema, []arrow.Array{column}, 1))
	}
	path := filepath.Join(t.TempDir(), fileName)
	arrowtest.WriteParquet(t, path, arrowtest.Table(schema, batches...), 0)
	requireBounds(t, readFile(t, path), map[string]string{"text": "?..m"})
}

func TestBoundsOfPublicFiles(t *testing.T) {
	files := load(t, testenv.Shared(t, "parquet-testing"))
	for name, want := range map[string]map[string]string{
		"nan_in_stats":              {"x": "?..? NaN"},
		"single_nan":                {"mycol": "nothing null"},
		"float16_zeros_and_nans":    {"x": "-0..0 null NaN"},
		"fixed_length_decimal":      {"value": "?..?"}, // Its legacy bounds say 2 to 24, and it holds 1.
		"int32_decimal":             {"value": "1.00..24.00"},
		"alltypes_tiny_pages":       {"timestamp_col": "?..?", "tinyint_col": "0..9"},
		"binary_truncated_min_max":  {"utf8_full_truncation": "Al..Kf"},
		"unknown-logical-type":      {"column with unknown type": "?..? null"},
		"floating_orders_nan_count": {"double_ieee754": "-2..5", "double_typedef": "-2..5"},
	} {
		t.Run(name, func(t *testing.T) { requireBounds(t, files[name], want) })
	}
	f := open(t, files["floating_orders_nan_count"])
	require.Equal(t, "-2..3 NaN", bounds(f, 1, "float_ieee754"))
	require.Equal(t, "?..? NaN", bounds(f, 2, "float_ieee754"))
}
