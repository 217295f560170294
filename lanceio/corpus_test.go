package lanceio_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio"
)

var corpusDir = flag.String("corpus", "", "a conformance corpus to read in place of the shared one")

type corpusCase struct {
	Case          string
	Expect        string
	Rows          int64
	Version       uint64
	OlderVersions []uint64 `json:"older_versions"`
	Tags          map[string]uint64
	FileVersion   string `json:"file_version"`
}

func TestCorpus(t *testing.T) {
	root := *corpusDir
	if root == "" {
		root = testenv.Shared(t, "conformance", "corpus")
	}
	data, err := os.ReadFile(filepath.Join(root, "index.json"))
	require.NoError(t, err)
	var index struct{ Cases []corpusCase }
	require.NoError(t, json.Unmarshal(data, &index))
	require.NotEmpty(t, index.Cases)
	for _, c := range index.Cases {
		t.Run(c.Case, func(t *testing.T) {
			dir := filepath.Join(root, c.Case)
			uri := filepath.Join(dir, "data.lance")
			switch c.Expect {
			case "read_or_refuse":
				requireKind(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), failure.Unsupported, c.FileVersion)
			default:
				c.check(t, dir, uri)
			}
		})
	}
}

func (c corpusCase) check(t *testing.T, dir, uri string) {
	expected := func(version uint64) arrow.Table {
		if version == c.Version {
			return withBlobBytes(t, arrowtest.ReadIPC(t, filepath.Join(dir, "expected.arrow")))
		}
		return arrowtest.ReadIPC(t, filepath.Join(dir, fmt.Sprintf("expected.v%d.arrow", version)))
	}
	d := open(t, uri)
	require.Equal(t, []any{c.Version, c.Rows, c.FileVersion}, []any{d.Version(), d.NumRows(), d.StorageVersion()})
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	got := scan(t, d, lanceio.ScanOptions{Allocator: mem})
	require.True(t, d.Schema().Equal(got.Schema()))
	arrowtest.RequireSame(t, expected(c.Version), withBlobBytes(t, got))
	got.Release()
	mem.AssertSize(t, 0)

	for _, version := range c.OlderVersions {
		arrowtest.RequireSame(t, expected(version), withBlobBytes(t, scanAll(t, uri, lanceio.AtVersion(version))))
	}
	tags, err := d.Tags(t.Context())
	require.NoError(t, err)
	require.Equal(t, c.Tags, tags)
	for tag, version := range c.Tags {
		arrowtest.RequireSame(t, expected(version), scanAll(t, uri, lanceio.AtTag(tag)))
	}
	if path := filepath.Join(dir, "row_ids.arrow"); d.HasStableRowIDs() {
		arrowtest.RequireSame(t, arrowtest.ReadIPC(t, path), scan(t, d, lanceio.ScanOptions{Columns: []string{"id"}, RowID: true}))
	} else {
		require.NoFileExists(t, path)
	}
	versions, err := d.Versions(t.Context())
	require.NoError(t, err)
	for _, v := range versions {
		require.NotEqual(t, "Unknown", v.Operation)
	}
}

func project(table arrow.Table, names ...string) arrow.Table {
	var fields []arrow.Field
	var kept []arrow.Column
	for _, name := range names {
		column := table.Column(table.Schema().FieldIndices(name)[0])
		fields, kept = append(fields, column.Field()), append(kept, *column)
	}
	return array.NewTable(arrow.NewSchema(fields, nil), kept, table.NumRows())
}

// withBlobBytes replaces the references in a column named blob with the bytes that they point to.
func withBlobBytes(t *testing.T, table arrow.Table) arrow.Table {
	index := table.Schema().FieldIndices("blob")
	if index == nil || table.Column(index[0]).DataType().ID() != arrow.STRUCT {
		return table
	}
	builder := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.LargeBinary)
	for _, chunk := range table.Column(index[0]).Data().Chunks() {
		references := chunk.(*array.Struct)
		for i := range references.Len() {
			if references.IsNull(i) {
				builder.AppendNull()
				continue
			}
			if data, isGiven := references.Field(0).(*array.LargeBinary); isGiven { // as LanceDB takes Blob V2
				builder.Append(data.Value(i))
				continue
			}
			file, err := os.ReadFile(references.Field(0).(*array.String).Value(i))
			require.NoError(t, err)
			builder.Append(file[references.Field(1).(*array.Uint64).Value(i):][:references.Field(2).(*array.Uint64).Value(i)])
		}
	}
	fields := table.Schema().Fields()
	fields[index[0]].Type = arrow.BinaryTypes.LargeBinary
	chunks := make([][]arrow.Array, len(fields))
	for i := range chunks {
		chunks[i] = table.Column(i).Data().Chunks()
	}
	chunks[index[0]] = []arrow.Array{builder.NewArray()}
	resolved := array.NewTableFromSlice(arrow.NewSchema(fields, nil), chunks)
	for i := range chunks {
		// The result borrows the other columns, so that releasing the source frees them.
		for _, chunk := range chunks[i] {
			if i != index[0] {
				chunk.Release()
			}
		}
	}
	return resolved
}
