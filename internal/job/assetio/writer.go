package assetio

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// abortTimeout bounds the removal of assets. What is left then waits for the job's clean-up.
const abortTimeout = 30 * time.Second

var errFinished = errors.New("the asset writer was already closed or aborted")

// Writer stores the assets of a stream of batches in one folder. Its methods are for one goroutine.
type Writer struct {
	ctx     context.Context
	dir     storage.Store
	options Options
	summary Summary
	files   int // names used so far
	block   *block
	err     error // sticky
	closed  bool
}

// task is an asset on its way to storage.
type task struct {
	*asset
	column string
	// stored is where it went. Its path stays empty if its file is missing.
	stored       string
	offset, size int64
}

// NewWriter prepares to write in dirURI, a folder that nothing else uses. It creates nothing yet.
func NewWriter(ctx context.Context, dirURI string, in *arrow.Schema, options Options) (*Writer, error) {
	if _, err := OutputSchema(in, options); err != nil {
		return nil, err
	}
	dir, err := storage.Open(ctx, dirURI)
	if err != nil {
		return nil, err
	}
	options, err = options.resolve()
	return &Writer{ctx: ctx, dir: dir, options: options, summary: Summary{Version: summaryVersion}}, err
}

// Rewrite stores a batch's assets, and returns the batch with their new locations in their place.
// Columns are found by name, and all others pass through. The caller releases both batches.
func (w *Writer) Rewrite(batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	if w.err != nil {
		return nil, w.err
	}
	var rewritten arrow.RecordBatch
	rewritten, w.err = w.rewrite(batch)
	return rewritten, w.err
}

func (w *Writer) rewrite(batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	schema, err := OutputSchema(batch.Schema(), w.options)
	if err != nil {
		return nil, err
	}
	columns, tasks := map[int]*column{}, map[int][]task{}
	var pending []*task
	for _, name := range w.options.Columns {
		i := schema.FieldIndices(name)[0]
		if columns[i], err = takeApart(batch.Column(i)); err != nil {
			return nil, columnError(name, err)
		}
		own := make([]task, len(columns[i].assets))
		for j := range own {
			if own[j] = (task{asset: &columns[i].assets[j], column: name}); own[j].form != null {
				pending = append(pending, &own[j])
			}
		}
		tasks[i] = own
	}
	dropped, err := w.store(pending, int(batch.NumRows()))
	if err != nil {
		return nil, err
	}
	rewritten, err := arrowx.BuildBatch(schema, batch.NumRows(), func(i int) (arrow.Array, error) {
		if columns[i] == nil {
			batch.Column(i).Retain()
			return batch.Column(i), nil
		}
		return columns[i].assemble(memory.DefaultAllocator, w.locations(tasks[i])), nil
	})
	if err != nil || !slices.Contains(dropped, true) {
		return rewritten, err
	}
	defer rewritten.Release()
	var kept []int32
	for row, drop := range dropped {
		if !drop {
			kept = append(kept, int32(row))
		}
	}
	w.summary.RowsDropped += int64(len(dropped) - len(kept))
	return arrowx.TakeBatch(nil, rewritten, kept)
}

// store returns, for each row, whether to drop it.
func (w *Writer) store(tasks []*task, rows int) (dropped []bool, err error) {
	dropped = make([]bool, rows)
	if w.options.Missing == missingDropRow {
		if err := w.findDoomedRows(tasks, dropped); err != nil {
			return nil, err
		}
		tasks = slices.DeleteFunc(tasks, func(t *task) bool { return dropped[t.row] })
	}
	if w.options.Layout == layoutBlobs {
		err = w.pack(tasks)
	} else {
		err = w.writeFiles(tasks)
	}
	for _, t := range tasks {
		switch {
		case t.stored != "":
			w.summary.Assets++
		case w.options.Missing == missingDropRow:
			dropped[t.row] = true
		default:
			w.summary.SetNull++
		}
	}
	return dropped, err
}

// findDoomedRows looks for the files of rows with several assets, so that none is stored for a row that is then dropped.
func (w *Writer) findDoomedRows(tasks []*task, doomed []bool) error {
	assetsInRow := make([]int, len(doomed))
	for _, t := range tasks {
		assetsInRow[t.row]++
	}
	missing := map[string]*atomic.Bool{}
	group, ctx := errgroup.WithContext(w.ctx)
	group.SetLimit(w.options.MaxInFlight)
	for _, t := range tasks {
		if t.inFile() && assetsInRow[t.row] > 1 && missing[t.path] == nil {
			absent := &atomic.Bool{}
			missing[t.path] = absent
			group.Go(func() error {
				_, err := fileSize(ctx, t.path)
				absent.Store(errors.Is(err, fs.ErrNotExist))
				return w.unlessMissing(t, err)
			})
		}
	}
	err := group.Wait()
	for _, t := range tasks {
		if absent := missing[t.path]; t.inFile() && absent != nil && absent.Load() {
			doomed[t.row] = true
		}
	}
	return err
}

// unlessMissing returns the error from opening an asset, unless its file is absent and the options allow that.
func (w *Writer) unlessMissing(t *task, err error) error {
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return columnError(t.column, err)
	case w.options.Missing == missingError:
		return fmt.Errorf("%w (assets.missing can be set_null or drop_row)", columnError(t.column, err))
	}
	return nil
}

func columnError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("asset column %q: %w", name, err)
}

// locations returns a path or a reference for each task.
func (w *Writer) locations(tasks []task) arrow.Array {
	refs := array.NewStructBuilder(memory.DefaultAllocator, refType)
	defer refs.Release()
	paths := refs.FieldBuilder(0).(*array.StringBuilder)
	offsets, sizes := refs.FieldBuilder(1).(*array.Uint64Builder), refs.FieldBuilder(2).(*array.Uint64Builder)
	for i := range tasks {
		// A null struct has null fields too, which is all that Lance 2.0 keeps of it.
		if t := &tasks[i]; t.stored == "" {
			refs.AppendNull()
		} else {
			refs.Append(true)
			paths.Append(t.stored)
			offsets.Append(uint64(t.offset))
			sizes.Append(uint64(t.size))
		}
	}
	built := refs.NewStructArray()
	if w.options.Layout == layoutBlobs {
		return built
	}
	defer built.Release()
	return array.MakeFromData(built.Data().Children()[0])
}

// Close makes every asset durable. After an error, call Abort.
func (w *Writer) Close() (Summary, error) {
	if w.err == nil {
		w.err = w.finishBlock()
	}
	if w.err != nil {
		return Summary{}, w.err
	}
	w.closed, w.err = true, errFinished
	return w.summary, nil
}

// Abort removes the folder, even when the context has ended.
// It does nothing after a successful Close, so it can be deferred.
func (w *Writer) Abort() {
	if w.closed {
		return
	}
	w.closed, w.err = true, errFinished
	if w.block != nil {
		w.block.Abort()
	}
	if w.files > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), abortTimeout)
		defer cancel()
		_ = storage.DeleteAll(ctx, w.dir, "")
	}
}
