package parquet

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
)

// smallFiles returns the special files that are small enough to mutate well.
func smallFiles(f *testing.F) (files [][]byte) {
	special(f, "mixed")
	for _, name := range slices.Sorted(maps.Keys(specialFiles)) {
		if data := specialFiles[name]; len(data) < 16<<10 {
			files = append(files, data)
		}
	}
	require.Greater(f, len(files), 5)
	return files
}

func FuzzFile(f *testing.F) {
	for _, data := range smallFiles(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// A few bytes can hold billions of equal rows, which are valid but slow.
		if file, err := Open(bytes.NewReader(data), int64(len(data)), fileName); err != nil || file.NumRows() < 100_000 {
			requireHarmless(t, data)
		}
	})
}

// FuzzThrift gives the same bytes to both Thrift structures, and to the parser of the Arrow schema that a footer may hold.
func FuzzThrift(f *testing.F) {
	for _, data := range smallFiles(f) {
		end := len(data) - trailerBytes
		footer := data[end-int(binary.LittleEndian.Uint32(data[end:])) : end]
		f.Add(footer)
		f.Add(data[len(magic):min(len(data), 100)])
		if parsed, err := metadata.NewFileMetaData(footer, nil); err == nil {
			if stored := parsed.KeyValueMetadata().FindValue("ARROW:schema"); stored != nil {
				schema, _ := base64.StdEncoding.DecodeString(*stored)
				f.Add(schema)
			}
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if footer, err := thrift.ParseFooter(data); err == nil {
			require.NotNil(t, footer)
		}
		if root, err := thrift.ParseStored(base64.StdEncoding.EncodeToString(data)); err == nil {
			require.NotNil(t, root)
		}
		header, length, err := thrift.ParsePageHeader(data)
		if err != nil {
			return
		}
		// The reader fetches more when a header is cut short, so a header must end exactly where it says.
		again, _, err := thrift.ParsePageHeader(data[:length:length])
		require.NoError(t, err)
		require.Equal(t, header, again)
		_, _, err = thrift.ParsePageHeader(data[:length-1])
		require.Error(t, err)
	})
}
