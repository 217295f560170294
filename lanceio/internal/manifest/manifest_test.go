package manifest

import (
	"bytes"
	"encoding/hex"
	"math"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

func sample(t testing.TB) *Manifest {
	m := New(schema.V2_1, true).Next()
	var err error
	m.Schema, err = schema.FromArrow(arrow.NewSchema([]arrow.Field{
		{Name: "vector", Type: arrow.FixedSizeListOf(2, arrow.PrimitiveTypes.Float32)},
		{Name: "pairs", Type: arrow.MapOf(arrow.BinaryTypes.String, arrow.ListOf(arrow.FixedWidthTypes.Timestamp_ms))},
	}, nil), 0)
	require.NoError(t, err)
	require.NoError(t, m.AddFragments([]*tablepb.Fragment{{PhysicalRows: 4, Files: []*tablepb.DataFile{{Path: "a", Fields: []int32{0, 9}}}}}, 0))
	m.Indexes, m.Transaction = []byte{}, []byte("txn")
	return m
}

func roundTrip(t *testing.T, m *Manifest) *Manifest {
	data, err := m.Encode()
	require.NoError(t, err)
	decoded, err := Decode(data)
	require.NoError(t, err)
	return decoded
}

func TestNextKeepsUnknownBytesExceptAtTheTop(t *testing.T) {
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 7)
	m := roundTrip(t, sample(t))
	m.ProtoReflect().SetUnknown(unknown)
	m.Fields[0].ProtoReflect().SetUnknown(unknown)
	m.Fragments[0].ProtoReflect().SetUnknown(unknown)
	m.Fragments[0].Files[0].ProtoReflect().SetUnknown(unknown)

	next := roundTrip(t, m.Next())
	require.Empty(t, next.ProtoReflect().GetUnknown())
	require.EqualValues(t, unknown, next.Fields[0].ProtoReflect().GetUnknown())
	require.EqualValues(t, unknown, next.Fragments[0].ProtoReflect().GetUnknown())
	require.EqualValues(t, unknown, next.Fragments[0].Files[0].ProtoReflect().GetUnknown())
	require.NotNil(t, next.IndexOffset, "an index section at offset 0 is present")
	require.Nil(t, next.Transaction)
	require.Equal(t, []any{uint64(2), uint64(1), int32(10), uint64(4)}, []any{next.Version, next.NextFragmentID(), next.NextFieldID(), next.NextRowId})
}

func TestNames(t *testing.T) {
	for _, naming := range []Naming{V1, V2} {
		for _, version := range []uint64{1, 10, 1 << 40} {
			parsed, parsedNaming, ok := ParseKey(naming.Key(version))
			require.Equal(t, []any{version, naming, true}, []any{parsed, parsedNaming, ok})
		}
	}
	require.Equal(t, "_versions/18446744073709551614.manifest", V2.Key(1))
	for _, name := range []string{"d5.manifest", "5", "05.manifest", "5.manifest#1", "latest_version_hint.json"} {
		_, _, ok := ParseKey(VersionsDir + "/" + name)
		require.False(t, ok, name)
	}
}

func everyForm() []byte {
	return marshal(&tablepb.RowIDs{Segments: []*tablepb.Segment{
		span(4, 6),
		{Form: &tablepb.Segment_RangeWithHoles_{RangeWithHoles: &tablepb.Segment_RangeWithHoles{Start: 10, End: 14, Holes: &tablepb.Numbers{
			Width: &tablepb.Numbers_Bits16{Bits16: &tablepb.Numbers_Offsets{Base: 11, Values: []byte{0, 0, 1, 0}}},
		}}}},
		{Form: &tablepb.Segment_RangeWithBitmap_{RangeWithBitmap: &tablepb.Segment_RangeWithBitmap{Start: 20, End: 29, Present: []byte{0b101, 0b11}}}},
		{Form: &tablepb.Segment_Sorted{Sorted: &tablepb.Numbers{
			Width: &tablepb.Numbers_Bits32{Bits32: &tablepb.Numbers_Offsets{Base: 100, Values: []byte{0, 0, 1, 0}}},
		}}},
		{Form: &tablepb.Segment_Unsorted{Unsorted: &tablepb.Numbers{
			Width: &tablepb.Numbers_Bits64{Bits64: &tablepb.Numbers_Offsets{Values: []byte{0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}}},
		}}},
	}})
}

func TestRowIDs(t *testing.T) {
	require.Equal(t, "0a060a0408041008", hex.EncodeToString(consecutiveIDs(4, 4)))
	require.Equal(t, "0a080a040a0210041001", hex.EncodeToString(sameVersion(4, 1)))

	ids, err := DecodeRowIDs(everyForm(), 10)
	require.NoError(t, err)
	offsets := []uint64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
	ids.Lookup(offsets[:3])
	ids.Lookup(offsets[3:])
	require.Equal(t, []uint64{4, 5, 10, 13, 20, 22, 28, 65636, 1 << 32, 1}, offsets)
	_, err = DecodeRowIDs(everyForm(), 11)
	require.ErrorContains(t, err, "10 ids for 11 rows")
}

func TestUncover(t *testing.T) {
	bitmap := func(ids ...uint32) []byte {
		data, err := roaring.BitmapOf(ids...).ToBytes()
		require.NoError(t, err)
		return data
	}
	indexes := []*tablepb.Index{
		{Name: "narrowed", Fields: []int32{1}, Fragments: bitmap(0, 5)},
		{Name: "other field", Fields: []int32{2}, Fragments: bitmap(0)},
		{Name: "no bitmap", Fields: []int32{1}},
	}
	m := sample(t)
	m.Indexes = marshal(&tablepb.IndexSection{Indexes: indexes})
	dropped, err := m.Uncover([]int32{1}, roaring.BitmapOf(0))
	require.NoError(t, err)
	require.Equal(t, []string{"no bitmap"}, dropped)
	section, err := m.ParseIndexes()
	require.NoError(t, err)
	require.Equal(t, [][]byte{bitmap(5), bitmap(0)}, [][]byte{section.Indexes[0].Fragments, section.Indexes[1].Fragments})

	m.Indexes = marshal(&tablepb.IndexSection{Indexes: append(indexes[:2], &tablepb.Index{Name: fragmentReuseIndex})})
	dropped, err = m.Uncover([]int32{1}, roaring.BitmapOf(0))
	require.NoError(t, err)
	require.Equal(t, []string{"narrowed"}, dropped, "fragment 5 may have become fragment 0")
}

func requirePermanent(t *testing.T, err error) {
	_, permanent := failure.KindOf(err)
	require.True(t, permanent, "%v", err)
}

func FuzzDecode(f *testing.F) {
	data, err := sample(f).Encode()
	require.NoError(f, err)
	f.Add(data)
	f.Add(data[len(data)-footerSize:])
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			requirePermanent(t, err)
			return
		}
		again := roundTrip(t, m.Next())
		require.True(t, m.Schema.WithJSONText().Scanned().Equal(again.Schema.WithJSONText().Scanned()))
		require.Equal(t, m.LiveRows(), again.LiveRows())
	})
}

func FuzzRowIDs(f *testing.F) {
	f.Add(everyForm(), uint32(10))
	f.Add(consecutiveIDs(7, math.MaxUint32), uint32(math.MaxUint32))
	f.Fuzz(func(t *testing.T, data []byte, rows uint32) {
		if ids, err := DecodeRowIDs(data, uint64(rows)); err != nil {
			requirePermanent(t, err)
		} else if rows > 0 {
			ids.Lookup([]uint64{0, uint64(rows) - 1})
		}
	})
}

func arrowDeletions(t testing.TB, offsets ...uint32) []byte {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{{Name: "row_id", Type: arrow.PrimitiveTypes.Uint32}}, nil))
	builder.Field(0).(*array.Uint32Builder).AppendValues(offsets, nil)
	var file bytes.Buffer
	writer, err := ipc.NewFileWriter(&file, ipc.WithSchema(builder.Schema()), ipc.WithZstd())
	require.NoError(t, err)
	require.NoError(t, writer.Write(builder.NewRecordBatch()))
	require.NoError(t, writer.Close())
	return file.Bytes()
}

func decodeThreeOfHundred(data []byte, kind tablepb.DeletionFile_Kind) (*roaring.Bitmap, error) {
	return DecodeDeletions(data, &tablepb.Fragment{PhysicalRows: 100, Deletions: &tablepb.DeletionFile{Kind: kind, Rows: 3}})
}

func TestDeletionsAreChecked(t *testing.T) {
	deleted, err := decodeThreeOfHundred(arrowDeletions(t, 9, 2, 99), tablepb.DeletionFile_ARROW)
	require.NoError(t, err)
	require.Equal(t, []uint32{2, 9, 99}, deleted.ToArray())
	_, err = decodeThreeOfHundred(arrowDeletions(t, 9, 2, 100), tablepb.DeletionFile_ARROW)
	require.ErrorContains(t, err, "row 100 of 100")
	_, err = decodeThreeOfHundred(arrowDeletions(t, 9, 2, 2), tablepb.DeletionFile_ARROW)
	require.ErrorContains(t, err, "holds 2 rows")

	// A high byte anywhere makes some length enormous.
	sound := arrowDeletions(t, 9, 2, 99)
	for i := range sound {
		for _, value := range []byte{0x7f, 0xff} {
			damaged := bytes.Clone(sound)
			damaged[i] = value
			if _, err := decodeThreeOfHundred(damaged, tablepb.DeletionFile_ARROW); err != nil {
				requirePermanent(t, err)
			}
		}
	}
}

func FuzzDeletions(f *testing.F) {
	bitmap, err := roaring.BitmapOf(2, 9, 99).ToBytes()
	require.NoError(f, err)
	f.Add(bitmap, int32(tablepb.DeletionFile_ROARING))
	f.Add(arrowDeletions(f, 9, 2, 99), int32(tablepb.DeletionFile_ARROW))
	f.Fuzz(func(t *testing.T, data []byte, kind int32) {
		if deleted, err := decodeThreeOfHundred(data, tablepb.DeletionFile_Kind(kind)); err != nil {
			requirePermanent(t, err)
		} else {
			require.Len(t, deleted.ToArray(), 3)
		}
	})
}
