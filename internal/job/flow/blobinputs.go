package flow

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio"
)

// BlobInputs are the blob columns among a stage's inputs. A compaction moves their values, so they count by their bytes.
type BlobInputs struct {
	table *lanceio.Dataset
	names []string
	// homes are the folders that hold the table's data files.
	homes []string
}

// BlobInputsOf picks them from some of a table's columns.
func BlobInputsOf(table *lanceio.Dataset, inputs []string) BlobInputs {
	b := BlobInputs{table: table, homes: []string{table.URI()}}
	b.names = slices.DeleteFunc(table.BlobColumns(), func(name string) bool { return !slices.Contains(inputs, name) })
	for _, base := range table.Bases() {
		b.homes = append(b.homes, strings.TrimSuffix(base.Path, "/"))
	}
	return b
}

// Any reports whether there is such a column.
func (b BlobInputs) Any() bool { return len(b.names) > 0 }

// isStored is false for a value in a file of someone else's, which stays where it is and may be out of reach.
func (b BlobInputs) isStored(v blobs.Value) bool {
	extension := path.Ext(v.Path)
	return v.Kind == blobs.FileRange && (extension == ".lance" || extension == ".blob") &&
		slices.ContainsFunc(b.homes, func(home string) bool { return strings.HasPrefix(v.Path, home+"/") })
}

// Digested replaces each reference to a stored blob with a hash of its bytes, in the rows that are wanted, or all for nil.
// Tables store hashes of the result, which the caller releases.
func (b BlobInputs) Digested(ctx context.Context, rows arrow.RecordBatch, isWanted func(row int) bool) (arrow.RecordBatch, error) {
	return arrowx.MapColumns(rows, func(i int, column arrow.Array) (arrow.Array, error) {
		if !slices.Contains(b.names, rows.ColumnName(i)) {
			column.Retain()
			return column, nil
		}
		values, err := blobs.Values(column)
		if err != nil {
			return nil, err
		}
		var chosen []int
		var stored []blobs.Value
		for row, value := range values {
			if b.isStored(value) && (isWanted == nil || isWanted(row)) {
				chosen, stored = append(chosen, row), append(stored, value)
			}
		}
		stream, digest := blobs.NewStream(ctx, locateFile, stored), xxh3.New()
		defer stream.Close()
		for _, row := range chosen {
			digest.Reset()
			if err := stream.CopyNext(digest); err != nil {
				return nil, err
			}
			sum := digest.Sum128().Bytes()
			values[row] = blobs.Value{Kind: blobs.InMemory, Data: sum[:], Size: uint64(len(sum))}
		}
		return blobs.NewArray(arrowx.Pool, blobs.ValueType, values), nil
	})
}

func locateFile(ctx context.Context, uri string) (storage.Store, string, error) {
	dir, name := location.Split(uri)
	store, err := storage.Open(ctx, dir)
	return store, name, err
}

// Bytes adds up what digesting some fragments would read, until that is over a limit.
func (b BlobInputs) Bytes(ctx context.Context, fragments []uint64, limit int64) (bytes int64, _ error) {
	if !b.Any() || len(fragments) == 0 {
		return 0, nil
	}
	scan, err := b.table.Scan(ctx, lanceio.ScanOptions{Columns: b.names, Fragments: fragments, Allocator: arrowx.Pool})
	if err != nil {
		return 0, err
	}
	defer scan.Release()
	for bytes <= limit && scan.Next() {
		for _, column := range scan.RecordBatch().Columns() {
			values, err := blobs.Values(column)
			if err != nil {
				return 0, err
			}
			for _, value := range values {
				if b.isStored(value) {
					bytes += int64(value.Size)
				}
			}
		}
	}
	return bytes, scan.Err()
}
