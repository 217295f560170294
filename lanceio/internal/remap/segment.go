package remap

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// indexKind says where a layout of index keeps its rows' addresses: in one column of the files that match a pattern.
type indexKind struct {
	details         string
	versions        []int32
	pattern, column string
}

var indexKinds = []indexKind{
	{"BTreeIndexDetails", []int32{0}, "*page_data.lance", "ids"},
	{"BitmapIndexDetails", []int32{0}, "bitmap_page_lookup.lance", "bitmaps"},
	{"VectorIndexDetails", []int32{0, 1}, "auxiliary.idx", "_rowid"},
	{"InvertedIndexDetails", []int32{2}, "part_*_docs.lance", "_rowid"},
}

// kindOf returns nil for a segment that must be left alone, as one in another dataset's folder is.
func kindOf(segment *tablepb.Index) *indexKind {
	for i, kind := range indexKinds {
		if strings.HasSuffix(segment.Details.GetTypeUrl(), "."+kind.details) && slices.Contains(kind.versions, segment.GetIndexVersion()) && segment.BaseId == nil {
			return &indexKinds[i]
		}
	}
	return nil
}

// copySegment stores a translated copy. Its name follows from what decides its content, so that repeated attempts leave one.
func copySegment(ctx context.Context, t *table.Table, segment *tablepb.Index, moves addresses) (*tablepb.Index, error) {
	oldID, err := uuid.FromBytes(segment.Uuid.GetValue())
	if err != nil {
		return nil, failure.BadInput.Wrap(err)
	}
	var content []byte
	for _, id := range slices.Sorted(maps.Keys(moves)) {
		content = fmt.Appendln(content, id, moves[id].group.NewFragments[0].Files[0].Path)
	}
	newID, kind := uuid.NewSHA1(oldID, content), kindOf(segment)
	from, to := manifest.IndexesDir+"/"+oldID.String(), manifest.IndexesDir+"/"+newID.String()
	files, err := storage.Walk(ctx, t.Store, from)
	if err != nil {
		return nil, err
	}
	hasAddresses := func(file storage.Info) bool { found, _ := path.Match(kind.pattern, path.Base(file.Key)); return found }
	if !slices.ContainsFunc(files, hasAddresses) {
		return nil, failure.Unsupported.Errorf("%s has no file %s", t.Store.URI(from), kind.pattern)
	}
	translated := proto.CloneOf(segment)
	translated.Uuid.Value = newID[:]
	for _, file := range files {
		name, size := strings.TrimPrefix(file.Key, from+"/"), file.Size
		if hasAddresses(file) {
			size, err = translateFile(ctx, t.Store, file, to+"/"+name, kind.column, moves)
		} else {
			err = t.Store.Copy(ctx, to+"/"+name, file.Key)
		}
		if _, isPermanent := failure.KindOf(err); isPermanent {
			_ = storage.DeleteAll(ctx, t.Store, to) // official clean-up takes what this leaves
		}
		if err != nil {
			return nil, err
		}
		for _, listed := range translated.Files {
			if listed.Name == name {
				listed.Size = uint64(size)
			}
		}
	}
	return translated, nil
}

// translateFile keeps a file's rows in their order, with its metadata and global buffers, and returns the copy's size.
func translateFile(ctx context.Context, store storage.Store, from storage.Info, to, column string, moves addresses) (int64, error) {
	object, err := store.Open(ctx, from.Key, from.Size)
	if err != nil {
		return 0, err
	}
	defer object.Close()
	file, err := fileread.Open(object, from.Size, store.URI(from.Key))
	if err != nil {
		return 0, err
	} else if file.Schema().Column(column) == nil {
		return 0, failure.Unsupported.Errorf("%s has no column %q", store.URI(from.Key), column)
	}
	buffers, err := file.GlobalBuffers(ctx)
	if err != nil {
		return 0, err
	}
	rows, err := file.Read(ctx, fileread.Request{Fields: file.Schema().Fields, Columns: file.ColumnOf(), Allocator: arrowx.Pool})
	if err != nil {
		return 0, err
	}
	defer rows.Release()
	copied, err := store.Create(ctx, to, storage.WriteOptions{}.SizedFor(store.URI(to), 2*from.Size))
	if err != nil {
		return 0, err
	}
	defer copied.Abort()
	encoder, err := filewrite.New(copied, file.Schema(), filewrite.Options{Version: file.Version()})
	if err != nil {
		return 0, err
	}
	defer encoder.Abort()
	encoder.SetGlobalBuffers(buffers)
	for err == nil && rows.Next() {
		err = moves.writeTranslated(encoder, rows.RecordBatch(), column)
	}
	if err = errors.Join(err, rows.Err()); err != nil {
		return 0, err
	}
	summary, err := encoder.Close()
	if err != nil {
		return 0, err
	}
	return summary.Size, copied.Commit()
}

func (a addresses) writeTranslated(encoder *filewrite.Writer, rows arrow.RecordBatch, name string) error {
	translated, err := arrowx.BuildBatch(rows.Schema(), rows.NumRows(), func(i int) (arrow.Array, error) {
		if rows.ColumnName(i) == name {
			return a.translateColumn(rows.Column(i))
		}
		rows.Column(i).Retain()
		return rows.Column(i), nil
	})
	if err != nil {
		return err
	}
	defer translated.Release()
	return encoder.Write(translated)
}

func (a addresses) translateColumn(column arrow.Array) (arrow.Array, error) {
	builder := array.NewBuilder(arrowx.Pool, column.DataType())
	defer builder.Release()
	builder.Reserve(column.Len())
	switch values := column.(type) {
	case *array.Uint64:
		for _, address := range values.Uint64Values() {
			builder.(*array.Uint64Builder).UnsafeAppend(a.translate(address))
		}
	case *array.Binary:
		for row := range values.Len() {
			set, err := a.translateSet(values.Value(row))
			if err != nil {
				return nil, failure.BadInput.Errorf("a bitmap is damaged: %w", err)
			}
			builder.(*array.BinaryBuilder).Append(set)
		}
	}
	if builder.Len() != column.Len() || column.NullN() > 0 {
		return nil, failure.Unsupported.Errorf("its rows are listed as %s, or with nulls", arrowx.FormatType(column.DataType()))
	}
	return builder.NewArray(), nil
}

// translateSet takes a count of fragments, and for each its id, a length and a Roaring set. No set means all its rows.
func (a addresses) translateSet(stored []byte) ([]byte, error) {
	var count uint32
	var moved rowset.Set
	sets, in, le := map[uint64][]byte{}, bytes.NewBuffer(stored), binary.LittleEndian
	for err := binary.Read(in, le, &count); err != nil || count > 0; count-- {
		var header struct{ Fragment, Length uint32 }
		if err = errors.Join(err, binary.Read(in, le, &header)); err != nil || int(header.Length) > in.Len() {
			return nil, errors.New("it ends early")
		}
		fragment, set := uint64(header.Fragment), in.Next(int(header.Length))
		m, hasMoved := a[fragment]
		if !hasMoved {
			sets[fragment] = set
			continue
		}
		offsets := roaring.New()
		if len(set) == 0 {
			offsets.AddRange(0, m.rows)
		} else if err := offsets.UnmarshalBinary(set); err != nil {
			return nil, err
		}
		for offset := range roaring.Values(roaring.AndNot(offsets, m.deleted)) {
			moved.Add(a.translate(fragment<<32 | uint64(offset)))
		}
	}
	for _, fragment := range moved.Fragments() {
		sets[fragment] = manifest.StoredSet(moved.Offsets(fragment))
	}
	out := le.AppendUint32(nil, uint32(len(sets)))
	for _, fragment := range slices.Sorted(maps.Keys(sets)) {
		out = append(le.AppendUint32(le.AppendUint32(out, uint32(fragment)), uint32(len(sets[fragment]))), sets[fragment]...)
	}
	return out, nil
}
