package dataset

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const localFetches, remoteFetches = 4, 32

// fetch reads whole files, several at once, straight into one array. It reports the first of them that fails.
func (o origin) fetch(ctx context.Context, files []input, mem memory.Allocator) (arrow.Array, error) {
	offsetBuffer := arrowx.NewBuffer(mem, (len(files)+1)*arrow.Int64SizeBytes)
	defer offsetBuffer.Release()
	offsets := arrow.GetData[int64](offsetBuffer.Bytes())
	for i, file := range files {
		offsets[i+1] = offsets[i] + file.Size
	}
	content := arrowx.NewDirtyBuffer(mem, int(offsets[len(files)]))
	defer content.Release()

	workers, isLocal := remoteFetches, o.locator.IsLocal(files[0].URI)
	if isLocal {
		workers = localFetches
	}
	var (
		group     sync.WaitGroup
		taken     atomic.Int64
		hasFailed atomic.Bool
		errs      = make([]error, len(files))
	)
	for range min(workers, len(files)) {
		group.Go(func() {
			folder := lastFolder{origin: o}
			defer func() { folder.local.Close() }()
			for !hasFailed.Load() {
				i := int(taken.Add(1)) - 1
				if i >= len(files) {
					return
				}
				if into := content.Bytes()[offsets[i]:offsets[i+1]]; !isLocal || !folder.read(ctx, files[i], into) {
					errs[i] = o.readWhole(ctx, files[i], into)
				}
				if errs[i] != nil {
					hasFailed.Store(true)
				}
			}
		})
	}
	group.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	data := array.NewData(arrow.BinaryTypes.LargeBinary, len(files), []*memory.Buffer{nil, offsetBuffer, content}, nil, 0, 0)
	defer data.Release()
	return array.MakeFromData(data), nil
}

// lastFolder keeps the folder of the last local file open, since the next is mostly its neighbour.
type lastFolder struct {
	origin
	path  string
	local *storage.LocalFolder
}

// read is a quick [origin.readWhole], to which it leaves whatever goes wrong.
func (f *lastFolder) read(ctx context.Context, in input, content []byte) bool {
	path, name := filepath.Split(in.URI)
	if path != f.path && f.locator.IsLocal(in.URI) {
		f.local.Close()
		f.path, f.local = path, nil
		if store, _, err := f.locator.Object(ctx, in.URI); err == nil {
			f.local = storage.OpenLocalFolder(store)
		}
	}
	return path == f.path && ctx.Err() == nil && f.local.Read(name, content, in.Stamp)
}

// readWhole fills content, and checks that it is that of the file which was listed.
func (o origin) readWhole(ctx context.Context, in input, content []byte) error {
	store, key, err := o.locator.Object(ctx, in.URI)
	if err != nil {
		return err
	}
	file := opened{input: in, name: in.URI, store: store, key: key}
	if in.Size == 0 {
		return file.verify(ctx)
	}
	reader, err := store.Open(ctx, key, in.Size)
	if err != nil {
		return file.explain(ctx, err)
	}
	defer reader.Close()
	if _, err := reader.ReadAt(content, 0); err != nil {
		return file.explain(ctx, err)
	} else if stamped, ok := reader.(storage.Stamped); ok && stamped.Stamp() == in.Stamp {
		return nil
	}
	return file.verify(ctx)
}
