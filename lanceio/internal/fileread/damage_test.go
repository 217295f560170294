package fileread_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// requireSurvives reads any bytes. The result must be valid arrays or a permanent error with the file's name.
func requireSurvives(t testing.TB, data []byte, from uint16) {
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	if err := readSome(t, data, int64(from), mem); err != nil {
		require.ErrorContains(t, err, fileName)
		kind, _ := failure.KindOf(err)
		require.Contains(t, []failure.Kind{failure.BadInput, failure.Unsupported}, kind, "%v", err)
	}
	mem.AssertSize(t, 0)
}

func readSome(t testing.TB, data []byte, from int64, mem memory.Allocator) error {
	file, err := fileread.Open(bytes.NewReader(data), int64(len(data)), fileName)
	if err != nil {
		return err
	}
	request := everything(file)
	request.Allocator, request.BatchBytes, request.BatchRows = mem, 1<<20, 1000
	if from > 0 && from < file.Rows() {
		request.Ranges = []fileread.Range{{Start: from / 2, End: from/2 + 1}, {Start: from/2 + 1 + from/4, End: file.Rows()}}
	}
	reader, err := file.Read(t.Context(), request)
	if err != nil {
		return err
	}
	defer reader.Release()
	// A few bytes can rightly stand for any number of rows.
	for i := 0; i < 20 && reader.Next(); i++ {
		for _, column := range reader.RecordBatch().Columns() {
			requireSound(t, column.Data())
		}
	}
	return reader.Err()
}

// requireSound checks all that keeps the use of an array within its buffers.
func requireSound(t testing.TB, data arrow.ArrayData) {
	values := array.MakeFromData(data)
	defer values.Release()
	for i := range values.Len() {
		switch v := values.(type) {
		case array.BinaryLike:
			if v.ValueLen(i) < 0 || v.ValueOffset64(i)+int64(v.ValueLen(i)) > int64(len(v.ValueBytes())) {
				t.Fatalf("value %d lies outside its bytes", i)
			}
		case array.ListLike:
			if start, end := v.ValueOffsets(i); start > end || end > int64(v.ListValues().Len()) {
				t.Fatalf("list %d lies outside its items", i)
			}
		case *array.Dictionary:
			if index := v.GetValueIndex(i); v.IsValid(i) && (index < 0 || index >= v.Dictionary().Len()) {
				t.Fatalf("index %d lies outside its dictionary", i)
			}
		}
	}
	for _, child := range data.Children() {
		if data.DataType().ID() == arrow.STRUCT {
			require.Equal(t, data.Len(), child.Len())
		}
		requireSound(t, child)
	}
}

// writtenSamples returns small files of one column from our writer, with many types and encodings among them.
func writtenSamples(t testing.TB) (files [][]byte) {
	for seed := range 150 {
		rng, version := rand.New(rand.NewPCG(uint64(seed), 7)), versions[seed%len(versions)]
		field := arrowtest.RandomSchema(rng, version.String()).Field(0)
		if compression := pick(rng, "", "", "zstd", "lz4", "fsst"); compression != "" && field.Metadata.Len() == 0 {
			field.Metadata = arrow.NewMetadata([]string{"lance-encoding:compression"}, []string{compression})
		}
		batches := randomBatches(rng, arrow.NewSchema([]arrow.Field{field}, nil), 2, pick(rng, 5, 60, 1200))
		if data := write(t, version, pick[int64](rng, 0, 2000), batches...); len(data) < 20_000 {
			files = append(files, data)
		}
	}
	return files
}

// FuzzFile changes any part of a file: its footer, its metadata and its pages.
func FuzzFile(f *testing.F) {
	for i, data := range writtenSamples(f) {
		f.Add(data, uint16(i%2*3))
	}
	f.Fuzz(func(t *testing.T, data []byte, from uint16) { requireSurvives(t, data, from) })
}

// FuzzPatch overwrites a few bytes, counted from the file's end. Unlike FuzzFile it never shifts
// the rest, so that most inputs get past the footer and into the page decoders.
func FuzzPatch(f *testing.F) {
	files := writtenSamples(f)
	for i, data := range files {
		f.Add(uint8(i), uint16(len(data)/2), []byte{1}, uint16(100), []byte{}, uint16(i%2*3))
	}
	f.Fuzz(func(t *testing.T, file uint8, at uint16, patch []byte, alsoAt uint16, also []byte, from uint16) {
		data := slices.Clone(files[int(file)%len(files)])
		copy(data[len(data)-1-int(at)%len(data):], patch)
		copy(data[len(data)-1-int(alsoAt)%len(data):], also)
		requireSurvives(t, data, from)
	})
}

func requireSurvivesDamage(t *testing.T, rng *rand.Rand, intact []byte) {
	metadata := len(intact) - int(binary.LittleEndian.Uint64(intact[len(intact)-40:])%uint64(len(intact)))
	for range seeds(20) {
		data := slices.Clone(intact)
		for range 1 + rng.IntN(2) {
			// Buffers begin on multiples of 64, and their first bytes hold sizes and counts.
			at := pick(rng, len(data)-1-rng.IntN(metadata), rng.IntN(len(data)), min(rng.IntN(len(data))&^63+rng.IntN(12), len(data)-1))
			data[at] = pick(rng, 0, 0xff, data[at]+1, data[at]-1, data[at]^1<<rng.IntN(8), byte(rng.Uint32()))
		}
		requireSurvives(t, data, uint16(rng.IntN(2)*rng.IntN(50)))
	}
}

func TestDamagedFiles(t *testing.T) {
	for i, data := range writtenSamples(t) {
		requireSurvivesDamage(t, rand.New(rand.NewPCG(uint64(i), 4)), data)
	}
}

// TestDamagedOfficialFiles reaches the encodings that only official writers use.
func TestDamagedOfficialFiles(t *testing.T) {
	for i, c := range corpus(t) {
		t.Run(c.Case, func(t *testing.T) { requireSurvivesDamage(t, rand.New(rand.NewPCG(uint64(i), 3)), c.data) })
	}
}

func TestTruncatedFiles(t *testing.T) {
	eachVersion(t, func(t *testing.T, version schema.Version) {
		data := write(t, version, 0, batchOf(fromJSON(t, "list<string>", `[["a"], null]`)))
		for size := range data {
			for _, claimed := range []int{size, len(data)} {
				_, err := fileread.Open(bytes.NewReader(data[:size]), int64(claimed), fileName)
				requireKind(t, err, failure.BadInput, "")
			}
		}
	})
}

func TestUnknownEncodingsAreNamed(t *testing.T) {
	data := write(t, schema.V2_1, 0, batchOf(fromJSON(t, "float64", "[1.5, 2.5]")))
	for _, c := range []struct{ old, replacement, message string }{
		{filepb.PageLayoutURL, "/lance.encodings29.PageLayout", "encodings29"},
		// A flat encoding of 64 bits becomes variant 15, and then gains field 9.
		{"\x0a\x02\x08\x40", "\x7a\x02\x08\x40", "field 15 of CompressiveEncoding"},
		{"\x0a\x02\x08\x40", "\x0a\x02\x48\x01", "field 9 of Flat"},
		{"\x0a\x02\x08\x40", "\x3a\x02\x18\x40", "the encoding dictionary"},
		{"\x02\x00\x01\x00LANC", "\x03\x00\x00\x00LANC", `version "3.0"`},
	} {
		require.Equal(t, 1, bytes.Count(data, []byte(c.old)))
		changed := bytes.Replace(data, []byte(c.old), []byte(c.replacement), 1)
		requireKind(t, readSome(t, changed, 0, nil), failure.Unsupported, c.message)
	}
}
