package parquet

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// suite maps the names of files, without their extension, to their bytes.
type suite map[string][]byte

// generate runs a suite of testdata/cases.py, and returns its folder.
func generate(t testing.TB, name string, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	oracle.Python(t, string(readFile(t, "testdata/cases.py")), append([]string{name, dir}, args...)...)
	return dir
}

func load(t testing.TB, dir string) suite {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.parquet"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := suite{}
	for _, path := range paths {
		name := filepath.Base(path)
		files[name[:len(name)-len(".parquet")]] = readFile(t, path)
	}
	return files
}

var specialFiles suite

func special(t testing.TB, name string) []byte {
	t.Helper()
	if specialFiles == nil {
		specialFiles = load(t, generate(t, "special"))
	}
	require.Contains(t, specialFiles, name)
	return specialFiles[name]
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

const fileName = "some.parquet"

func open(t testing.TB, data []byte) *File {
	t.Helper()
	f, err := Open(bytes.NewReader(data), int64(len(data)), fileName)
	require.NoError(t, err)
	return f
}

// scan visits the batches of a request. Nil Columns stands for all.
func scan(ctx context.Context, f *File, req Request, visit func(arrow.RecordBatch)) error {
	if req.Columns == nil {
		req.Columns = arrowx.FieldNames(f.Schema())
	}
	batches, err := f.Read(ctx, req)
	if err != nil {
		return err
	}
	defer batches.Release()
	for batches.Next() {
		if visit != nil {
			visit(batches.RecordBatch())
		}
	}
	return batches.Err()
}

func openAndScan(ctx context.Context, data []byte, req Request, visit func(arrow.RecordBatch)) error {
	f, err := Open(bytes.NewReader(data), int64(len(data)), fileName)
	if err != nil {
		return err
	}
	return scan(ctx, f, req, visit)
}

func requireRefused(t *testing.T, err error, kind failure.Kind, text string) {
	t.Helper()
	require.ErrorContains(t, err, fileName)
	require.ErrorContains(t, err, text)
	got, _ := failure.KindOf(err)
	require.Equal(t, kind, got, err)
}

// withFooter returns a copy of a file with its footer changed.
func withFooter(t *testing.T, data []byte, change func(*metadata.FileMetaData)) []byte {
	t.Helper()
	end := len(data) - trailerBytes
	start := end - int(binary.LittleEndian.Uint32(data[end:]))
	footer, err := metadata.NewFileMetaData(data[start:end], nil)
	require.NoError(t, err)
	change(footer)
	changed, err := footer.Serialize(t.Context())
	require.NoError(t, err)
	return slices.Concat(data[:start], changed, binary.LittleEndian.AppendUint32(nil, uint32(len(changed))), []byte(magic))
}
