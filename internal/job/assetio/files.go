package assetio

import (
	"cmp"
	"context"
	"fmt"
	"regexp"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

var extensionPattern = regexp.MustCompile(`\.[A-Za-z0-9]{1,10}$`)

// writeFiles stores each asset as an object. Of a name in the data, only a plain extension reaches the new one.
func (w *Writer) writeFiles(tasks []*task) error {
	// The assets in flight share the configured parts in flight, and so the memory that these stand for.
	upload := w.options.Upload
	upload.Concurrency = max(1, cmp.Or(upload.Concurrency, storage.DefaultConcurrency)/max(1, min(len(tasks), w.options.MaxInFlight)))

	names := make([]string, len(tasks))
	group, ctx := errgroup.WithContext(w.ctx)
	group.SetLimit(w.options.MaxInFlight)
	for i, t := range tasks {
		if ctx.Err() != nil {
			break
		}
		names[i] = fmt.Sprintf("%08d", w.files)
		if t.form != fileRange {
			names[i] += extensionPattern.FindString(t.path)
		}
		w.files++
		group.Go(func() error { return w.writeFile(ctx, t, names[i], upload) })
	}
	if err := cmp.Or(group.Wait(), w.ctx.Err()); err != nil {
		return err
	}
	for i, t := range tasks {
		if t.stored != "" {
			w.summary.addObject(names[i], t.size)
		}
	}
	return nil
}

func (w *Writer) writeFile(ctx context.Context, t *task, name string, upload storage.WriteOptions) error {
	source, err := t.open(ctx)
	if err != nil {
		return w.unlessMissing(t, err)
	}
	defer source.close()
	uri := w.dir.URI(name)
	out, err := w.dir.Create(ctx, name, upload.SizedFor(uri, source.size))
	if err != nil {
		return columnError(t.column, err)
	}
	defer out.Abort()
	if err = source.copyTo(out, chunkBytes); err == nil {
		err = out.Commit()
	}
	t.stored, t.size = uri, source.size
	return columnError(t.column, err)
}
