package scan

import (
	"context"
	"errors"
	"io/fs"
	"math"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// File is a standalone file, which is scanned as if it were a dataset with one fragment.
type File struct {
	Schema  *schema.Schema
	Rows    int64
	Version schema.Version

	table  *table.Table
	stored *tablepb.DataFile
}

// OpenFile reads the metadata of the file that is the store's empty key.
func OpenFile(ctx context.Context, store storage.Store) (*File, error) {
	uri := store.URI("")
	object, err := store.Open(ctx, "", 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure.BadInput.Errorf("Lance file %w: %w", table.ErrNotFound, err)
	} else if err != nil {
		return nil, err
	}
	defer object.Close()
	file, err := fileread.Open(object, object.Size(), uri)
	if err != nil {
		return nil, err
	}
	if file.Rows() > math.MaxUint32 {
		return nil, failure.Unsupported.Errorf("%s has %d rows, and the limit is %d", uri, file.Rows(), uint32(math.MaxUint32))
	}
	stored := &tablepb.DataFile{Size: uint64(object.Size())}
	for id, column := range file.ColumnOf() {
		stored.Fields, stored.Columns = append(stored.Fields, id), append(stored.Columns, column)
	}
	return &File{Schema: file.Schema(), Rows: file.Rows(), Version: file.Version(), table: table.OfFile(store), stored: stored}, nil
}

// Scan starts a scan of the file.
func (f *File) Scan(ctx context.Context, options Options) (array.RecordReader, error) {
	m := manifest.New(f.Version, false)
	m.Schema = f.Schema
	m.Fragments = []*tablepb.Fragment{{Files: []*tablepb.DataFile{f.stored}, PhysicalRows: uint64(f.Rows)}}
	return New(ctx, f.table, m, options)
}
