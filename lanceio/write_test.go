package lanceio_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func TestModes(t *testing.T) {
	uri := newURI(t)
	_, err := tryWrite(t.Context(), uri, lanceio.Append, params{}, people(0, 3))
	require.ErrorIs(t, err, lanceio.ErrNotFound)
	for _, mode := range []lanceio.Mode{lanceio.Create, lanceio.Overwrite} {
		_, err = tryWrite(t.Context(), uri, mode, params{}, people(0, 0))
		requireKind(t, err, failure.BadInput, "no rows", string(mode))
	}
	require.NoDirExists(t, uri)

	require.Equal(t, "2.2", write(t, uri, lanceio.Overwrite, params{}, people(0, 3)).StorageVersion())
	_, err = lanceio.PlanWrite(t.Context(), uri, lanceio.Create, people(0, 0).Schema(), params{})
	require.ErrorIs(t, err, lanceio.ErrExists)
	require.EqualValues(t, 1, write(t, uri, lanceio.Append, params{}, people(0, 0)).Version())
	require.EqualValues(t, 2, write(t, uri, lanceio.Append, params{}, people(3, 5)).Version())
	requireRows(t, uri, people(0, 5))

	oracle.LanceDB(t).Do(t, "scalar_index", uri, nil, args{"name": "id"})
	write(t, uri, lanceio.Overwrite, params{}, doubled(span(0, 4)))
	requireRows(t, uri, doubled(span(0, 4)))
	require.Equal(t, "[]\n", oracle.Python(t, "import sys, lance; print(lance.dataset(sys.argv[1]).list_indices())", uri))
	arrowtest.RequireSame(t, tableOf(people(0, 5)), oracle.LanceDB(t).Dump(t, uri, 2))
}

func TestAppendMatchesColumnsByName(t *testing.T) {
	for _, version := range fileVersions {
		t.Run(version, func(t *testing.T) {
			uri, stored := newURI(t), columns("id!: int64, small: int8, s: struct<a: int32, b: string>, text: large_string, l: list<int64>")
			first := `{"id": 1, "small": 1, "s": {"a": 1, "b": "x"}, "text": "one", "l": [1]}`
			oracle.LanceDB(t).Do(t, "create", uri, one(fromJSON(stored, "["+first+"]")), args{"file_version": version})
			write(t, uri, lanceio.Append, params{}, fromJSON(columns("text: string, small: int64, id: int32"), `[{"id": 2, "small": 7, "text": "two"}]`))
			write(t, uri, lanceio.Append, params{}, fromJSON(columns("s: struct<b: string>, id: int64, l: list<int8>"), `[{"id": 3, "s": {"b": "y"}, "l": [3]}]`))
			requireRows(t, uri, fromJSON(stored, "["+first+`, {"id": 2, "small": 7, "text": "two"}, {"id": 3, "s": {"b": "y"}, "l": [3]}]`))

			for schema, text := range map[string]string{
				"id: int64, txet: string":         `"txet" is not in the dataset (did you mean "text"?)`,
				"small: int8":                     `"id" is missing`,
				"id: string":                      `"id" is string`,
				"id: int64, s: struct<c: string>": `"s" is struct<c: string>`,
			} {
				_, err := lanceio.PlanWrite(t.Context(), uri, lanceio.Append, columns(schema), params{})
				requireKind(t, err, failure.Invalid, text)
			}
			for rows, column := range map[string]string{`[{"id": 4, "small": 300}]`: "small", `[{"id": null}]`: "id"} {
				_, err := tryWrite(t.Context(), uri, lanceio.Append, params{}, fromJSON(columns("id: int64, small: int64"), rows))
				requireKind(t, err, failure.BadInput, column)
			}
			require.Len(t, filesIn(uri, "data"), 3)
		})
	}
}

func TestAppendRefusesTensorsOfAnotherLayout(t *testing.T) {
	for name, wrap := range map[string]func(arrow.Field) arrow.DataType{
		"column":    nil,
		"in struct": func(f arrow.Field) arrow.DataType { return arrow.StructOf(f) },
		"in list":   func(f arrow.Field) arrow.DataType { return arrow.ListOfField(f) },
	} {
		tensors := func(layout string) *arrow.Schema {
			field := arrow.Field{Name: "t", Type: arrow.FixedSizeListOf(6, arrow.PrimitiveTypes.Int8), Nullable: true,
				Metadata: arrow.NewMetadata([]string{"ARROW:extension:name", "ARROW:extension:metadata"}, []string{"arrow.fixed_shape_tensor", layout})}
			if wrap != nil {
				field = arrow.Field{Name: "t", Type: wrap(field), Nullable: true}
			}
			return arrow.NewSchema([]arrow.Field{field}, nil)
		}
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{}, fromJSON(tensors(`{"shape":[2,3]}`), `[{}]`))
		for _, layout := range []string{`{"shape":[3,2]}`, `{"shape":[2,3],"permutation":[1,0]}`} {
			_, err := lanceio.PlanWrite(t.Context(), uri, lanceio.Append, tensors(layout), params{})
			requireKind(t, err, failure.Invalid, `"t"`, "the dataset's has tensors of shape [2 3]")
		}
		_, err := lanceio.PlanWrite(t.Context(), uri, lanceio.Append, tensors(`{"permutation": [0, 1], "shape": [2, 3]}`), params{})
		require.NoError(t, err, name)
	}
}

func TestPlanningRefusesWhatCannotBeStored(t *testing.T) {
	field := func(name string, dataType arrow.DataType) arrow.Field {
		return arrow.Field{Name: name, Type: dataType, Nullable: true}
	}
	number := arrow.PrimitiveTypes.Int32
	for text, fields := range map[string][]arrow.Field{
		"no columns":          {},
		`"a" appears twice`:   {field("a", number), field("a", number)},
		`"s.a" appears twice`: {field("s", arrow.StructOf(field("a", number), field("a", number)))},
		`"a.b"`:               {field("a.b", number)},
		"backtick":            {field("a`b", number)},
		"has no name":         {field("", number)},
		`"_rowid"`:            {field("_rowid", number)},
		"UTF-8":               {field("caf\xe9", number)},
		`"span"`:              {field("span", arrow.FixedWidthTypes.MonthDayNanoInterval)},
		`"either"`:            {field("either", arrow.SparseUnionOf([]arrow.Field{field("a", number)}, []arrow.UnionTypeCode{0}))},
		`"grid"`:              {field("grid", arrow.FixedSizeListOf(2, arrow.ListOf(number)))},
		`"pairs"`:             {field("pairs", arrow.MapOf(number, number))},
	} {
		_, err := lanceio.PlanWrite(t.Context(), newURI(t), lanceio.Create, arrow.NewSchema(fields, nil), params{DataStorageVersion: "2.1"})
		require.ErrorContains(t, err, text)
		_, permanent := failure.KindOf(err)
		require.True(t, permanent, text)
	}
}

func TestOddNamesStayReadable(t *testing.T) {
	for _, names := range [][]string{{"first name", "é 日本", "a-b/c%"}, {"a", "A"}, {`"quoted"`, "it's"}, {" padded "}, {"_distance"}} {
		var fields []arrow.Field
		row := args{"s": args{"x.y": 1}}
		for _, name := range names {
			fields, row[name] = append(fields, arrow.Field{Name: name, Type: arrow.PrimitiveTypes.Int8}), 1
		}
		fields = append(fields, arrow.Field{Name: "s", Type: arrow.StructOf(arrow.Field{Name: "x.y", Type: arrow.PrimitiveTypes.Int8})})
		text, _ := json.Marshal([]args{row})
		t.Run(names[0], func(t *testing.T) {
			uri, batch := newURI(t), fromJSON(arrow.NewSchema(fields, nil), string(text))
			write(t, uri, lanceio.Create, params{}, batch)
			requireRows(t, uri, batch)
		})
	}
}

func TestEquivalentTypes(t *testing.T) {
	text, number := arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int32
	sorted := arrow.MapOf(text, number)
	sorted.KeysSorted = true
	jsonType, err := extensions.NewJSONType(text)
	require.NoError(t, err)
	for _, c := range []struct {
		given        arrow.DataType
		stored, rows string
	}{
		{arrow.BinaryTypes.StringView, "string", `["short", null, "longer than twelve bytes"]`},
		{arrow.ListOf(arrow.BinaryTypes.BinaryView), "list<binary>", `[["AAE="], null]`},
		{arrow.ListViewOf(number), "list<int32>", `[[1, 2], null, []]`},
		{arrow.LargeListViewOf(number), "large_list<int32>", `[[1, 2], null, []]`},
		{arrow.RunEndEncodedOf(number, text), "string", `["a", "a", null, "b"]`},
		{&arrow.Decimal32Type{Precision: 5, Scale: 2}, "decimal128(5, 2)", `["1.25", null]`},
		{&arrow.Decimal64Type{Precision: 12, Scale: 2}, "decimal128(12, 2)", `["-1.25", null]`},
		{&arrow.DictionaryType{IndexType: number, ValueType: arrow.FixedWidthTypes.Date32}, "date32", `["2020-01-02", null]`},
		{arrow.FixedSizeListOfNonNullable(2, number), "fixed_size_list<int32, 2>", `[[1, 2], [3, 4]]`},
		{sorted, "map<string, int32>", `[[{"key": "a", "value": 1}], null]`},
		{jsonType, "string", `["{ \"b\": 1, \"a\": 2 }", null]`},
	} {
		t.Run(c.given.String(), func(t *testing.T) {
			batch := func(dataType arrow.DataType) arrow.RecordBatch {
				values, _, err := array.FromJSON(memory.DefaultAllocator, dataType, strings.NewReader(c.rows))
				require.NoError(t, err)
				return array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "c", Type: dataType, Nullable: true}}, nil), []arrow.Array{values}, -1)
			}
			uri, want := newURI(t), batch(columns("c: "+c.stored).Field(0).Type)
			write(t, uri, lanceio.Create, params{}, batch(c.given))
			write(t, uri, lanceio.Append, params{}, batch(c.given))
			oracle.LanceDB(t).Do(t, "append", uri, one(want), nil)
			requireRows(t, uri, want, want, want)
		})
	}
}

func TestMetadataAndExtensionTypesSurvive(t *testing.T) {
	uri, metadata := newURI(t), arrow.MetadataFrom(map[string]string{"origin": "test"})
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0"}, fromJSON(arrow.NewSchema([]arrow.Field{
		{Name: "key", Type: extensions.NewUUIDType()},
		{Name: "n", Type: arrow.PrimitiveTypes.Int8, Nullable: true, Metadata: arrow.MetadataFrom(map[string]string{"unit": "m"})},
	}, &metadata), `[{"key": "00000000-0000-0000-0000-000000000007", "n": 1}]`))
	write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 1)))
	require.Equal(t, "{b'origin': b'test'} {b'unit': b'm'} extension<arrow.uuid> False 00000000-0000-0000-0000-000000000007\n", oracle.Python(t, `
import sys, lance
ds = lance.dataset(sys.argv[1])
ds.validate()
ds.insert(ds.to_table())
s = ds.schema
print(s.metadata, s.field("n").metadata, s.field("key").type, s.field("key").nullable, ds.to_table()["key"][1].as_py())
`, uri))
}

func physicalRows(d *lanceio.Dataset) (rows []int64) {
	for _, f := range d.Fragments() {
		rows = append(rows, f.PhysicalRows)
	}
	return rows
}

func TestFileLimits(t *testing.T) {
	d := write(t, newURI(t), lanceio.Create, params{MaxRowsPerFile: 40}, people(0, 7), people(7, 80), people(80, 80), people(80, 100))
	require.Equal(t, []int64{40, 40, 20}, physicalRows(d))
	requireRows(t, d.URI(), people(0, 100))

	noise := make([]byte, 1000)
	source := rand.NewChaCha8([32]byte{})
	wide := generate("data: binary", span(0, 1000), func(int64) args {
		_, _ = source.Read(noise)
		return args{"data": append([]byte(nil), noise...)}
	})
	for group, want := range map[int64][]int64{100: {300, 300, 300, 100}, 400: {400, 400, 200}} {
		d = write(t, newURI(t), lanceio.Create, params{MaxBytesPerFile: 250_000, MaxRowsPerGroup: group}, wide.NewSlice(0, 450), wide.NewSlice(450, 1000))
		require.Equal(t, want, physicalRows(d))
		requireRows(t, d.URI(), wide)
	}
}

func TestBadParamsAreRefused(t *testing.T) {
	uri, base := newURI(t), t.TempDir()
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.1"}, people(0, 1))
	for text, p := range map[string]params{
		"max_rows_per_file":        {MaxRowsPerFile: 1 << 32},
		"max_rows_per_group":       {MaxRowsPerGroup: -1},
		"max_bytes_per_file":       {MaxBytesPerFile: -1},
		`"2.3"`:                    {DataStorageVersion: "2.3"},
		"has version 2.1":          {DataStorageVersion: "2.2"},
		"positive interval":        {AutoCleanup: &lanceio.AutoCleanup{}},
		"ReplaceColumns":           {ReplaceColumns: true},
		"not both":                 {TargetBases: []uint32{1}, TargetBaseNamesOrPaths: []string{"a"}},
		"the id 4":                 {TargetBases: []uint32{4}},
		`name or path "cold"`:      {TargetBaseNamesOrPaths: []string{"cold"}},
		"other than 0":             {InitialBases: []lanceio.Base{{Path: base}}},
		"share an id":              {InitialBases: []lanceio.Base{{ID: 1, Path: base}, {ID: 1, Path: base + "2"}}},
		"the path of base 1":       {InitialBases: []lanceio.Base{{ID: 1, Path: "s3://key:secret@bucket/x"}}},
		"target_base_names_or_pat": {TargetBaseNamesOrPaths: []string{"s3://key:secret@bucket/x"}},
	} {
		_, err := lanceio.PlanWrite(t.Context(), uri, lanceio.Overwrite, people(0, 0).Schema(), p)
		requireKind(t, err, failure.Invalid, text)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestParamsForNewDatasetsWarnElsewhere(t *testing.T) {
	uri := newURI(t)
	p := params{EnableStableRowIDs: true, EnableV2ManifestPaths: new(false), AutoCleanup: &lanceio.AutoCleanup{Interval: 100}, DataStorageVersion: "stable"}
	require.Empty(t, write(t, uri, lanceio.Create, p, people(0, 1)).Warnings())
	require.Empty(t, write(t, uri, lanceio.Append, p, people(0, 1)).Warnings())
	require.Equal(t, []string{"1.manifest", "2.manifest"}, filesIn(uri, "_versions"))

	uri = newURI(t)
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0"}, people(0, 1))
	d := write(t, uri, lanceio.Overwrite, p, people(0, 1))
	require.Len(t, d.Warnings(), 4)
	for i, key := range []string{"data_storage_version", "enable_stable_row_ids", "enable_v2_manifest_paths", "auto_cleanup"} {
		require.Contains(t, d.Warnings()[i], key)
	}
	require.Equal(t, []any{"2.0", false, 0}, []any{d.StorageVersion(), d.HasStableRowIDs(), len(d.Config())})
	require.Equal(t, []string{"18446744073709551613.manifest", "18446744073709551614.manifest"}, filesIn(uri, "_versions"))
}

func TestFailedWritesLeaveNothing(t *testing.T) {
	uri, stop := newURI(t), errors.New("stop")
	var events []string
	_, err := tryWrite(t.Context(), uri, lanceio.Create, params{MaxRowsPerFile: 10, Progress: func(_ context.Context, p lanceio.FragmentProgress) error {
		info, statErr := os.Stat(p.URI)
		require.Equal(t, p.Done, statErr == nil && info.Size() == p.Size)
		if events = append(events, fmt.Sprint(p.Done, p.Rows)); len(events) == 5 {
			return stop
		}
		return nil
	}}, people(0, 35))
	require.ErrorIs(t, err, stop)
	require.Equal(t, []string{"false 0", "true 10", "false 0", "true 10", "false 0"}, events)
	require.Empty(t, filesIn(uri, "data"))

	ctx, cancel := context.WithCancel(t.Context())
	w, err := plan(t, uri, lanceio.Create, people(0, 0).Schema(), params{MaxRowsPerFile: 10}).NewWriter(ctx, "a", lanceio.WriterOptions{})
	require.NoError(t, err)
	require.NoError(t, w.Write(people(0, 15)))
	cancel()
	require.ErrorIs(t, w.Write(people(0, 1)), context.Canceled)
	_, err = w.Close()
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, filesIn(uri, "data"))
}

func TestCommitChecksItsFiles(t *testing.T) {
	uri := newURI(t)
	w := prepare(t, uri, lanceio.Create, params{MaxRowsPerFile: 5}, people(0, 10))
	require.Equal(t, []string{filepath.Join(uri, "data")}, w.DataDirs())
	_, err := w.NewWriter(t.Context(), "../up", lanceio.WriterOptions{})
	requireKind(t, err, failure.Invalid, "../up")
	_, err = w.Commit(t.Context(), "../up", w.files, nil)
	requireKind(t, err, failure.Invalid, "UUID")
	_, err = w.Commit(t.Context(), w.uuid, append(w.files, w.files[0]), nil)
	requireKind(t, err, failure.Invalid, "twice")
	_, err = w.Commit(t.Context(), w.uuid, prepare(t, uri, lanceio.Create, params{}, doubled(span(0, 1))).files, nil)
	requireKind(t, err, failure.Invalid, "not written for this plan")

	require.NoError(t, os.Truncate(w.FileURI(w.files[1]), 10))
	_, err = w.commit(t.Context())
	requireKind(t, err, failure.MissingCoverage, w.files[1].Name, "10 bytes")
	require.NoError(t, os.Remove(w.FileURI(w.files[1])))
	_, err = w.commit(t.Context())
	requireKind(t, err, failure.MissingCoverage, w.files[1].Name)
	require.Empty(t, filesIn(uri, "_versions"))

	requireKind(t, json.Unmarshal([]byte(`{"format": 2}`), new(lanceio.WritePlan)), failure.Unsupported, "format 2")
	requireKind(t, json.Unmarshal([]byte(`{"format": 1, "mode": "upsert"}`), new(lanceio.WritePlan)), failure.BadInput, `unknown write mode "upsert"`)
}

func TestPlanFingerprint(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 5))
	fingerprint := func(mode lanceio.Mode, schema string, p params) string {
		return plan(t, uri, mode, columns(schema), p).Fingerprint()
	}
	all := func() []string {
		return []string{
			fingerprint(lanceio.Append, "id: int64", params{}),
			fingerprint(lanceio.Append, "id: int64", params{MaxRowsPerFile: 9}),
			fingerprint(lanceio.Append, "score: int64", params{}),
			fingerprint(lanceio.Overwrite, "id: int32", params{}),
			fingerprint(lanceio.Overwrite, "id: int32", params{InitialBases: []lanceio.Base{{ID: 1, Path: "/b"}}, TargetBases: []uint32{1}}),
			fingerprint(lanceio.AddColumns, "x: list<int64>", params{}),
			fingerprint(lanceio.AddColumns, "y: list<int64>", params{}),
			fingerprint(lanceio.AddColumns, "score: int64, y: int8", params{ReplaceColumns: true}),
		}
	}
	before, distinct := all(), map[string]bool{}
	for _, f := range before {
		distinct[f] = true
	}
	require.Len(t, distinct, len(before))
	write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 5)))
	require.Equal(t, before, all())
}
