package lanceio_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func TestOnlyAValidPrimaryKeyIsKept(t *testing.T) {
	const mark = "lance-schema:unenforced-primary-key"
	key := func(name string, nullable bool) arrow.Field {
		return arrow.Field{Name: name, Type: arrow.PrimitiveTypes.Int64, Nullable: nullable, Metadata: arrow.MetadataFrom(map[string]string{mark: "true"})}
	}
	batch := func(rows string, fields ...arrow.Field) arrow.RecordBatch {
		return fromJSON(arrow.NewSchema(fields, nil), rows)
	}
	for value, second := range map[string]arrow.Field{
		`2`:        key("b", true),
		`{"k": 2}`: {Name: "b", Type: arrow.StructOf(key("k", false)), Nullable: true},
		`[2]`:      {Name: "b", Type: arrow.ListOfField(key("item", false))},
	} {
		rows := batch(`[{"a": 1, "b": `+value+`}]`, key("a", false), second)
		d := write(t, newURI(t), lanceio.Create, params{}, rows)
		requireRows(t, d.URI(), rows)
		require.NotContains(t, d.Schema().String(), mark)
	}

	// New columns are nullable, so a copy of the key is no key.
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, batch(`[{"a": 1}]`, key("a", false)))
	d := write(t, uri, lanceio.AddColumns, params{}, batch(`[{"b": 1}]`, key("b", false)))
	requireRows(t, uri, fromJSON(columns("a: int64, b: int64"), `[{"a": 1, "b": 1}]`))
	require.Equal(t, []int{1, 0}, []int{d.Schema().Field(0).Metadata.Len(), d.Schema().Field(1).Metadata.Len()})
}

// categories has 100 distinct values from first on, like a data frame's categorical column.
func categories(column string, first int64) arrow.RecordBatch {
	return generate("kind: "+column, span(first, first+100), func(id int64) args {
		if column[0] == 'l' {
			return args{"kind": []string{fmt.Sprint(id)}}
		}
		return args{"kind": fmt.Sprint(id)}
	})
}

func TestAFileEndsBeforeANarrowDictionaryOverflows(t *testing.T) {
	for column, want := range map[string][]int64{
		"dictionary<int8, string>":       {200, 100, 100},
		"list<dictionary<int8, string>>": {200, 100, 100},
		"dictionary<uint8, string>":      {300, 100},
		"dictionary<int16, string>":      {400},
	} {
		batches := []arrow.RecordBatch{categories(column, 0), categories(column, 10), categories(column, 100), categories(column, 200)}
		for _, version := range fileVersions {
			d := write(t, newURI(t), lanceio.Create, params{DataStorageVersion: version}, batches...)
			require.Equal(t, want, physicalRows(d), "%s in %s", column, version)
			requireRows(t, d.URI(), batches...)
		}
	}
}

func TestListsOverflowAWiderDictionaryToo(t *testing.T) {
	words := func(first int64) arrow.RecordBatch {
		var list []string
		for _, id := range span(first, first+20_000) {
			list = append(list, fmt.Sprint(id))
		}
		return generate("words: list<dictionary<int16, string>>", span(0, 1), func(int64) args { return args{"words": list} })
	}
	d := write(t, newURI(t), lanceio.Create, params{}, words(0), words(20_000))
	require.Equal(t, []int64{1, 1}, physicalRows(d))
	requireRows(t, d.URI(), words(0), words(20_000))
}

func TestOnlyAPackedStructKeepsItsMark(t *testing.T) {
	marked := func(field int, key, value string) arrow.Field {
		f := columns("list: list<int64>, pair: struct<a: int64, b: int64>").Field(field)
		f.Metadata = arrow.MetadataFrom(map[string]string{key: value})
		return f
	}
	for _, key := range []string{"packed", "lance-encoding:packed"} {
		rows := fromJSON(arrow.NewSchema([]arrow.Field{marked(0, key, "true"), marked(1, key, "yes")}, nil), `[{"list": [1], "pair": {"a": 1, "b": 2}}]`)
		for _, version := range fileVersions {
			requireRows(t, write(t, newURI(t), lanceio.Create, params{DataStorageVersion: version}, rows).URI(), rows)
		}
	}
}

func TestReleasesDisagreeOnWhatIsPacked(t *testing.T) {
	for _, word := range []string{"yes", "1", "false"} {
		for _, name := range []string{"pair: struct<a: int64, b: int64>", "pair: struct<a: int64>"} {
			field := columns(name).Field(0)
			field.Metadata = arrow.MetadataFrom(map[string]string{"packed": word})
			rows := arrowtest.ShapedBatch(rand.New(rand.NewPCG(1, 1)), arrow.NewSchema([]arrow.Field{field}, nil), 3, arrowtest.Shape{})
			for _, version := range fileVersions {
				uri := newURI(t)
				oracle.LanceDB(t).Do(t, "create", uri, one(rows), map[string]any{"file_version": version})
				write(t, uri, lanceio.Append, params{}, rows)
				arrowtest.RequireSame(t, tableOf(rows, rows), scanAll(t, uri))
				if version == "2.0" || word == "false" { // LanceDB cannot read the others, even its own
					requireRows(t, uri, rows, rows)
				}
				if version != "2.2" {
					uri = newURI(t)
					oracle.Pylance(t).Do(t, "create", uri, one(rows), map[string]any{"file_version": version})
					arrowtest.RequireSame(t, tableOf(rows), scanAll(t, uri))
				}
			}
		}
	}
}

func TestAStructThatIsPackedAgainstItsMarkIsAnError(t *testing.T) {
	field := columns("pair: struct<a: int64, b: int64>").Field(0)
	field.Metadata = arrow.MetadataFrom(map[string]string{"lance-encoding:packed": "false"})
	uri, rows := newURI(t), fromJSON(arrow.NewSchema([]arrow.Field{field}, nil), `[{"pair": {"a": 1, "b": 2}}]`)
	oracle.LanceDB(t).Do(t, "create", uri, one(rows), map[string]any{"file_version": "2.0"})
	requireKind(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), failure.BadInput, uri)
}

func TestAFileThatCannotEndRefusesTheOverflow(t *testing.T) {
	first, second := categories("dictionary<int8, string>", 0), categories("dictionary<int8, string>", 100)
	d := write(t, newURI(t), lanceio.Create, params{}, people(0, 200))
	_, err := tryWrite(t.Context(), d.URI(), lanceio.AddColumns, params{}, first, second)
	requireKind(t, err, failure.BadInput, `"kind"`, "wider index")

	file, err := lanceio.NewFileWriter(io.Discard, first.Schema(), "")
	require.NoError(t, err)
	defer file.Abort()
	require.NoError(t, file.Write(first))
	requireKind(t, file.Write(second), failure.BadInput, `"kind"`, "wider index")
}

func TestStructVectorsBesideOtherColumnsGetAWarning(t *testing.T) {
	const vectors = "points: fixed_size_list<struct<x: int8>, 2>"
	for schema, warnings := range map[string]int{vectors: 0, "id: int8, " + vectors: 1} {
		planned, err := lanceio.PlanWrite(t.Context(), newURI(t), lanceio.Create, columns(schema), params{})
		require.NoError(t, err)
		require.Len(t, planned.Warnings(), warnings)
	}
}
