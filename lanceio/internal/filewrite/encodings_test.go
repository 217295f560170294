package filewrite

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

type shape = arrowtest.Shape

func TestEachEncodingIsChosenAndReadByOfficialLance(t *testing.T) {
	const chunked, zipped = "mini_block_layout value_compression ", "full_zip_layout value_compression "
	const zstd, lz4 = "general compression zstd values ", "general compression lz4 values "
	const packedNulls = "mini_block_layout def_compression out_of_line_bitpacking values flat value_compression "
	words := func(least, most int) shape { return shape{MinLength: least, MaxLength: most} }
	cases := []struct {
		kind  string
		rows  int
		shape shape
		hints string
		// want is how the description of the first page begins, and want22 the same for 2.2 if it differs.
		want, want22 string
	}{
		{kind: "int64", rows: 5000, want: chunked + "flat"},
		{kind: "uint8", rows: 5000, shape: shape{Bits: 3}, want: chunked + "inline_bitpacking"},
		{kind: "int16", rows: 5000, shape: shape{Bits: 9}, want: chunked + "inline_bitpacking"},
		{kind: "int32", rows: 4096, shape: shape{Bits: 21}, want: chunked + "inline_bitpacking"},
		{kind: "int64", rows: 5000, shape: shape{Bits: 37, Nulls: 0.1}, want: packedNulls + "inline_bitpacking"},
		{kind: "int8", rows: 9000, shape: shape{Run: 700}, want: chunked + "rle"},
		{kind: "float32", rows: 9000, shape: shape{Run: 4}, want: chunked + "rle"},
		{kind: "int64", rows: 9000, shape: shape{Run: 40, Nulls: 0.001}, want: packedNulls + "rle"},
		{kind: "float64", rows: 9000, shape: shape{Distinct: 50}, want: chunked + "inline_bitpacking dictionary"},
		{kind: "decimal128(20, 2)", rows: 9000, shape: shape{Distinct: 50}, want: chunked + "inline_bitpacking dictionary"},
		{kind: "string", rows: 9000, shape: shape{Distinct: 500, Nulls: 0.1}, want: packedNulls + "inline_bitpacking dictionary"},
		{kind: "large_string", rows: 9000, shape: shape{Distinct: 9, Run: 900}, want: chunked + "rle values flat run_lengths flat dictionary"},
		{kind: "string", rows: 3000, shape: words(5, 30), want: chunked + "fsst values variable"},
		{kind: "large_string", rows: 3000, shape: shape{MinLength: 5, MaxLength: 30, Nulls: 0.2}, want: packedNulls + "fsst"},
		{kind: "string", rows: 300, shape: shape{MinLength: 60, MaxLength: 300, Nulls: 0.2}, want: zipped + "fsst"},
		{kind: "string", rows: 20, shape: shape{MinLength: 3000, MaxLength: 9000, Nulls: 0.2}, want: zipped + zstd + "variable"},
		{kind: "binary", rows: 3000, shape: words(5, 30), want: chunked + "variable"},
		{kind: "binary", rows: 20, shape: words(5000, 30000), want: zipped + "variable"},
		{kind: "binary", rows: 1, shape: words(5000, 30000), want: zipped + "variable"},
		{kind: "fixed_size_list<float32, 128>", rows: 300, want: zipped + "fixed_size_list"},
		{kind: "int32", rows: 500, shape: shape{Nulls: 1}, want: "constant_layout"},
		{kind: "int32", rows: 5000, shape: shape{Distinct: 1}, want: chunked + "rle", want22: "constant_layout"},
		{kind: "string", rows: 5000, shape: shape{Distinct: 1, MinLength: 2}, want: chunked + "inline_bitpacking dictionary", want22: "constant_layout"},
		{kind: "large_binary", rows: 50, shape: shape{MaxLength: -1}, want: chunked + "variable", want22: "constant_layout"},
		{kind: "fixed_size_binary[40]", rows: 50, shape: shape{Distinct: 1}, want: chunked + "flat", want22: "constant_layout"},

		{kind: "int32", rows: 5000, shape: shape{Bits: 2}, hints: "compression none", want: chunked + "flat"},
		{kind: "string", rows: 5000, shape: shape{Distinct: 3}, hints: "compression none", want: chunked + "variable"},
		{kind: "string", rows: 5000, shape: shape{Distinct: 30}, hints: "compression fsst", want: chunked + "fsst"},
		{kind: "string", rows: 3000, shape: words(5, 30), hints: "compression zstd compression-level 9", want: chunked + zstd + "variable"},
		{kind: "string", rows: 3000, shape: words(5, 30), hints: "compression lz4", want: chunked + lz4 + "variable"},
		{kind: "string", rows: 200, shape: shape{MinLength: 200, MaxLength: 300, Nulls: 0.2}, hints: "compression lz4", want: zipped + zstd},
		{kind: "float32", rows: 5000, hints: "compression zstd", want: chunked + zstd + "byte_stream_split"},
		{kind: "int64", rows: 5000, shape: shape{Bits: 20}, hints: "compression lz4 bss on", want: chunked + lz4 + "byte_stream_split"},
		{kind: "float32", rows: 5000, shape: shape{Distinct: 20}, hints: "compression zstd bss off", want: chunked + zstd + "flat"},
		{kind: "int32", rows: 9000, shape: shape{Run: 3, Distinct: 4}, hints: "compression zstd", want: chunked + zstd + "rle"},
		{kind: "int32", rows: 9000, shape: shape{Run: 500, Bits: 9}, hints: "rle-threshold 0", want: chunked + "inline_bitpacking"},
		{kind: "string", rows: 5000, shape: shape{Distinct: 300}, hints: "dict-divisor 100", want: chunked + "fsst"},
		{
			kind: "string", rows: 5000, shape: shape{Distinct: 300}, hints: "dict-values-compression zstd",
			want: chunked + "inline_bitpacking dictionary variable", want22: chunked + "inline_bitpacking dictionary " + zstd,
		},
		{kind: "int32", rows: 500, shape: shape{Nulls: 0.2}, hints: "structural-encoding fullzip", want: zipped + "flat"},
		{kind: "fixed_size_list<float32, 128>", rows: 300, hints: "structural-encoding miniblock", want: chunked + "fixed_size_list"},
		{kind: "string", rows: 9000, shape: words(3, 9), hints: "minichunk-size 131072 compression none", want: chunked + "variable"},
	}
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		for i, c := range cases {
			t.Run(fmt.Sprint(i, " ", c.kind, " ", c.hints), func(t *testing.T) {
				values := arrowtest.RandomArray(newRNG(1), parseType(t, c.kind), c.rows, c.shape)
				file := write(t, Options{Version: version}, batchOf(values, strings.Fields(c.hints)...))
				if version == schema.V2_2 && c.want22 != "" {
					c.want = c.want22
				}
				if version > schema.V2_0 {
					require.Regexp(t, "^"+c.want, file.encodings(t))
				}
				file.requireReadByBoth(t)
			})
		}
	})
}

func TestStringEncodingsOfVersion20(t *testing.T) {
	for hints, want := range map[string]string{
		"":                 "^dictionary indices",
		"compression none": "^binary .* bytes flat buffer$",
		"compression zstd": "^binary .* bytes flat buffer compression$",
		"compression fsst": "^fsst binary",
	} {
		values := arrowtest.RandomArray(newRNG(1), arrow.BinaryTypes.String, 5000, shape{Distinct: 200, Nulls: 0.1})
		file := write(t, Options{Version: schema.V2_0}, batchOf(values, strings.Fields(hints)...))
		require.Regexp(t, want, file.encodings(t))
		file.requireReadByBoth(t)
	}
}

func TestSymbolsFollowTheData(t *testing.T) {
	text := func(prefix string) arrow.RecordBatch {
		quoted := make([]string, 4000)
		for i := range quoted {
			quoted[i] = fmt.Sprintf(`"%s%d"`, prefix, i)
		}
		return batchOf(fromJSON(t, arrow.BinaryTypes.String, "["+strings.Join(quoted, ",")+"]"))
	}
	first, second := text("https://example.com/some/long/path/"), text("WHOLLY_DIFFERENT_LETTERS_IN_THIS_1_")
	file := write(t, Options{Version: schema.V2_2, PageBytes: 256 << 10}, first, first, second)
	pages := file.pages(t, 0)
	require.Len(t, pages, 3)
	for _, page := range pages {
		require.Less(t, page.BufferSizes[1], uint64(4000*16))
	}
	file.requireReadByBoth(t)
}
