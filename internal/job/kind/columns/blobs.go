package columns

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// blobInputs names the blob columns that the steps read. The plan's version must be loaded.
func (p *plan) blobInputs() []string {
	return slices.DeleteFunc(p.pinned.BlobColumns(), func(name string) bool { return !p.Source.Schema().HasField(name) })
}

// withBlobDigests replaces each reference to a blob that a compaction can move with a hash of its bytes. The caller releases the result.
func (p *plan) withBlobDigests(ctx context.Context, rows arrow.RecordBatch) (arrow.RecordBatch, error) {
	names, dirs := p.blobInputs(), append(p.Sink.Dataset.DataDirs(), location.Join(p.pinned.URI(), "data"))
	return arrowx.MapColumns(rows, func(i int, column arrow.Array) (arrow.Array, error) {
		if !slices.Contains(names, rows.ColumnName(i)) {
			column.Retain()
			return column, nil
		}
		values, err := blobs.Values(column)
		if err != nil {
			return nil, err
		}
		isStored := func(v blobs.Value) bool {
			return v.Kind == blobs.FileRange && slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(v.Path, dir+"/") })
		}
		stream := blobs.NewStream(ctx, locate, slices.DeleteFunc(slices.Clone(values), func(v blobs.Value) bool { return !isStored(v) }))
		defer stream.Close()
		digest := xxh3.New()
		for row, value := range values {
			if isStored(value) {
				digest.Reset()
				if err := stream.CopyNext(digest); err != nil {
					return nil, err
				}
				sum := digest.Sum128().Bytes()
				values[row] = blobs.Value{Kind: blobs.InMemory, Data: sum[:], Size: uint64(len(sum))}
			}
		}
		return blobs.NewArray(arrowx.Pool, blobs.ValueType, values), nil
	})
}

func locate(ctx context.Context, path string) (storage.Store, string, error) {
	dir, name := location.Split(path)
	store, err := storage.Open(ctx, dir)
	return store, name, err
}
