package fileread_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

type corpusCase struct {
	Case       string   `json:"case"`
	Expect     string   `json:"expect"`
	Version    string   `json:"file_version"`
	Operations []string `json:"operations"`
	dir        string
	data       []byte
}

// corpus returns the cases that consist of one data file. LANCEFLOW_CORPUS names another corpus.
func corpus(t testing.TB) []corpusCase {
	root := cmp.Or(os.Getenv("LANCEFLOW_CORPUS"), testenv.Shared(t, "conformance", "corpus"))
	index, err := os.ReadFile(filepath.Join(root, "index.json"))
	require.NoError(t, err)
	var all struct{ Cases []corpusCase }
	var single []corpusCase
	require.NoError(t, json.Unmarshal(index, &all))
	for _, c := range all.Cases {
		c.dir = filepath.Join(root, c.Case)
		if c.data = onlyFile(t, filepath.Join(c.dir, "data.lance")); c.data != nil && slices.Equal(c.Operations, []string{"create"}) {
			single = append(single, c)
		}
	}
	require.Greater(t, len(single), 150)
	return single
}

func TestCorpus(t *testing.T) {
	for i, c := range corpus(t) {
		t.Run(c.Case, func(t *testing.T) {
			switch {
			case c.Expect == "read_or_refuse":
				_, err := fileread.Open(bytes.NewReader(c.data), int64(len(c.data)), fileName)
				requireKind(t, err, failure.Unsupported, `version "`+c.Version+`"`)
			case strings.HasPrefix(c.Case, "blob_v2"):
				requireBlobDescriptors(t, c)
			case strings.HasPrefix(c.Case, "blob_classic"):
				requireBlobReferences(t, c)
			default:
				require.Equal(t, c.Version, open(t, c.data).Version().String())
				want := arrowtest.ReadIPC(t, filepath.Join(c.dir, "expected.arrow"))
				requireReads(t, rand.New(rand.NewPCG(1, uint64(i))), c.data, want, 6)
			}
		})
	}
}

func requireKind(t testing.TB, err error, want failure.Kind, text string) {
	t.Helper()
	require.ErrorContains(t, err, fileName)
	require.ErrorContains(t, err, text)
	kind, _ := failure.KindOf(err)
	require.Equal(t, want, kind, "%v", err)
}

func requireBlobDescriptors(t *testing.T, c corpusCase) {
	file := open(t, c.data)
	request := everything(file)
	require.True(t, file.Schema().Column("blob").IsBlobV2())
	require.NoError(t, drain(t, file, request))
	request.Fields = slices.DeleteFunc(slices.Clone(request.Fields), func(f *schema.Field) bool { return f.Name == "blob" })
	requireRead(t, file, request, arrowtest.ReadIPC(t, filepath.Join(c.dir, "expected.arrow")))
}

// drain reads to the end and returns the first error.
func drain(t testing.TB, file *fileread.File, request fileread.Request) error {
	reader, err := file.Read(t.Context(), request)
	if err != nil {
		return err
	}
	defer reader.Release()
	for reader.Next() {
	}
	return reader.Err()
}

func requireBlobReferences(t *testing.T, c corpusCase) {
	file := open(t, c.data)
	expected := arrowtest.ReadIPC(t, filepath.Join(c.dir, "expected.arrow"))
	want := expected.Column(expected.Schema().FieldIndices("blob")[0]).Data().Chunk(0).(*array.LargeBinary)
	for start := range file.Rows() {
		reader, err := file.Read(t.Context(), fileread.Request{
			Fields: []*schema.Field{file.Schema().Column("blob")}, Columns: file.ColumnOf(), Ranges: []fileread.Range{{Start: start, End: file.Rows()}},
		})
		require.NoError(t, err)
		require.True(t, reader.Next(), "%v", reader.Err())
		got := reader.RecordBatch().Column(0).(*array.Struct)
		require.Equal(t, want.Len()-int(start), got.Len())
		for i := range got.Len() {
			require.Equal(t, want.IsNull(int(start)+i), got.IsNull(i))
			if got.IsValid(i) {
				require.Equal(t, fileName, got.Field(0).(*array.String).Value(i))
				offset, size := got.Field(1).(*array.Uint64).Value(i), got.Field(2).(*array.Uint64).Value(i)
				require.Equal(t, string(want.Value(int(start)+i)), string(c.data[offset:offset+size]))
			}
		}
		reader.Release()
	}
}
