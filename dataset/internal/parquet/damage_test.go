package parquet

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

func TestTruncatedFiles(t *testing.T) {
	data := special(t, "mixed")
	for size := 0; size < len(data); size += 1 + size/20 {
		requireRefused(t, openAndScan(t.Context(), data[:size], Request{}, nil), failure.BadInput, "not a Parquet file")
	}
	requireRefused(t, openAndScan(t.Context(), data[100:], Request{}, nil), failure.BadInput, "")
	encrypted := append(bytes.Clone(data[:len(data)-4]), encryptedMagic...)
	requireRefused(t, openAndScan(t.Context(), encrypted, Request{}, nil), failure.Unsupported, "encrypted")
}

func TestChecksums(t *testing.T) {
	data := bytes.Clone(special(t, "checksums"))
	data[5000] ^= 1
	requireRefused(t, openAndScan(t.Context(), data, Request{}, nil), failure.BadInput, `column "id": a page does not match its checksum`)
}

// Parquet C++ once marked its version 2 pages as uncompressed, and compressed them.
func TestPageMarkedUncompressed(t *testing.T) {
	data := bytes.Clone(special(t, "v2"))
	_, length, err := thrift.ParsePageHeader(data[len(magic):])
	require.NoError(t, err)
	const fieldIsTrue, fieldIsFalse = 0x11, 0x12
	data[bytes.LastIndexByte(data[:len(magic)+length], fieldIsTrue)] = fieldIsFalse
	requireRefused(t, openAndScan(t.Context(), data, Request{}, nil), failure.BadInput, "an uncompressed page")

	data = withFooter(t, data, func(f *metadata.FileMetaData) { *f.CreatedBy = "parquet-cpp version 1.5.1-SNAPSHOT" })
	require.Equal(t, "[0 1 2]", firstBatch(t, open(t, data), Request{BatchRows: 3}).Column(0).String())
}

func TestInvalidText(t *testing.T) {
	for _, fault := range []string{"utf8_invalid", "utf8_split"} {
		for _, layout := range []string{"", "_dictionary", "_nested"} {
			err := openAndScan(t.Context(), special(t, fault+layout), Request{}, nil)
			requireRefused(t, err, failure.BadInput, "not valid UTF-8")
			require.ErrorContains(t, err, `column "text`)
		}
	}
}

func TestFooterThatDisagrees(t *testing.T) {
	// The first row group has 20 rows. Leaves 0 to 3 are flat, and leaf 4 is in a list.
	addRows := func(rows int64) func(*metadata.FileMetaData) {
		return func(f *metadata.FileMetaData) {
			f.NumRows += rows
			f.RowGroups[0].NumRows += rows
			for _, flat := range f.RowGroups[0].Columns[:4] {
				flat.MetaData.NumValues += rows
			}
		}
	}
	for _, c := range []struct {
		column, message string
		change          func(*metadata.FileMetaData)
	}{
		{"c0", "claims 31 rows, and its row groups 30", func(f *metadata.FileMetaData) { f.NumRows++ }},
		{"c0", "claims 19 rows, but 20 values", func(f *metadata.FileMetaData) { f.RowGroups[0].NumRows-- }},
		{"c0", "pages end before", addRows(1)},
		{"c0", "more values than the footer claims", addRows(-1)},
		{"c4", "fewer rows than the footer claims", addRows(1)},
		{"c4", "more rows than the footer claims", addRows(-1)},
		{"c0", "but the data ends at", func(f *metadata.FileMetaData) { f.RowGroups[0].Columns[0].MetaData.TotalCompressedSize = 1 << 50 }},
		{"c0", "passes the end", func(f *metadata.FileMetaData) { f.RowGroups[0].Columns[0].MetaData.TotalCompressedSize-- }},
		{"c0", "in 3 columns", func(f *metadata.FileMetaData) { f.RowGroups[1].Columns = f.RowGroups[1].Columns[:3] }},
	} {
		err := openAndScan(t.Context(), withFooter(t, special(t, "mixed"), c.change), Request{Columns: []string{c.column}}, nil)
		requireRefused(t, err, failure.BadInput, c.message)
	}
}

// Without checksums, damage may go unnoticed. It must still give valid arrays, and as many rows as the footer claims.
func TestDamagedBytes(t *testing.T) {
	rng := rand.New(rand.NewPCG(uint64(*firstSeed), 2))
	for _, name := range []string{"mixed", "mixed_v2", "mixed_snappy"} {
		for at := range special(t, name) {
			data := bytes.Clone(special(t, name))
			switch rng.IntN(3) {
			case 0:
				data[at] ^= 1 << rng.IntN(8)
			case 1:
				data[at] = byte(rng.Uint32())
			default:
				copy(data[at:], []byte{0xfe, 0xff, 0xff, 0xff, 0x07}) // the largest int32, as Thrift writes it
			}
			requireHarmless(t, data)
		}
	}
}

func requireHarmless(t *testing.T, data []byte) {
	mem, rows := &peakAllocator{}, int64(0)
	f, err := Open(bytes.NewReader(data), int64(len(data)), fileName)
	if err == nil {
		for group := range f.RowGroups() {
			for _, field := range f.Schema().Fields() {
				f.Bounds(group, []string{field.Name})
			}
		}
		err = scan(t.Context(), f, Request{Local: true, Allocator: mem}, func(batch arrow.RecordBatch) {
			rows += batch.NumRows()
			require.NoError(t, array.ValidateRecordFull(batch))
		})
	}
	require.Less(t, mem.peak, 16<<20)
	require.Zero(t, mem.used)
	if err == nil {
		require.Equal(t, f.NumRows(), rows)
		return
	}
	require.ErrorContains(t, err, fileName)
	require.NotContains(t, err.Error(), "cannot be decoded", "only the last line of defence caught it")
	kind, _ := failure.KindOf(err)
	require.Contains(t, []failure.Kind{failure.BadInput, failure.Unsupported}, kind, err)
}
