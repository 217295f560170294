package columns

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"path"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// valuesFile holds results: a spool with their addresses, or a data file with one row for each of its fragment's.
type valuesFile struct {
	spool.File
	store storage.Store
	// rowBytes is a guess.
	rowBytes int64
}

func (f *valuesFile) isSpool() bool { return path.Ext(f.Name) == ".arrow" }

// findValues returns the file that a key file is for, or nil if it is gone.
func (p *plan) findValues(ctx context.Context, scratch storage.Store, keys spool.File) (_ *valuesFile, err error) {
	f := &valuesFile{File: spool.File{Name: describe(keys).values}}
	dirs := p.Sink.Dataset.DataDirs()
	if f.isSpool() {
		dirs = []string{scratch.URI("")}
	}
	for _, dir := range dirs {
		if f.store, err = storage.Open(ctx, dir); err != nil {
			return nil, err
		}
		if info, err := f.store.Stat(ctx, f.Name); err == nil {
			f.Size, f.rowBytes = info.Size, info.Size/max(shuffle.Whole(keys).Count(0, 1), 1)
			return f, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, nil
}

// fetcher reads results. It goes on through a spool where it left off, since a compaction nearly always keeps their order.
type fetcher struct {
	ctx  context.Context
	open *valuesFile
	next func() (arrow.RecordBatch, error, bool)
	stop func()
	// batch is the open spool's current one.
	batch arrow.RecordBatch
}

// read hands on, in order, batches of the rows at some ascending offsets. They may end with the rows' addresses.
func (f *fetcher) read(file *valuesFile, offsets []uint32, use func(arrow.RecordBatch) error) error {
	if file.isSpool() {
		return f.readSpool(file, offsets, use)
	}
	data, err := lanceio.OpenFile(f.ctx, file.store.URI(file.Name))
	if err != nil {
		return err
	}
	options := lanceio.ScanOptions{Allocator: arrowx.Pool, ReadAheadBytes: windowBytes}
	for _, offset := range offsets {
		options.Ranges = withRow(options.Ranges, 0, offset)
	}
	scan, err := data.Scan(f.ctx, options)
	if err != nil {
		return err
	}
	defer scan.Release()
	for scan.Next() {
		if err := use(scan.RecordBatch()); err != nil {
			return err
		}
	}
	return scan.Err()
}

func (f *fetcher) readSpool(file *valuesFile, offsets []uint32, use func(arrow.RecordBatch) error) error {
	if f.open != file || f.batch == nil || offsets[0] < uint32(columnfile.Addresses(f.batch)[0]) {
		f.close()
		f.open = file
		f.next, f.stop = iter.Pull2(spool.Batches(f.ctx, file.store, file.File))
	}
	for {
		var rows []int32
		if f.batch != nil {
			for row, address := range columnfile.Addresses(f.batch) {
				if len(offsets) > 0 && uint32(address) == offsets[0] {
					rows, offsets = append(rows, int32(row)), offsets[1:]
				}
			}
		}
		if rows != nil {
			if err := useTaken(f.batch, slices.Clip(rows), use); err != nil || len(offsets) == 0 {
				return err
			}
		}
		var err error
		if f.batch, err, _ = f.next(); err != nil {
			return err
		} else if f.batch == nil {
			return failure.MissingCoverage.Errorf("%s lacks a result that its keys list; pass --fresh to start over", file.store.URI(file.Name))
		}
	}
}

func useTaken(batch arrow.RecordBatch, rows []int32, use func(arrow.RecordBatch) error) error {
	taken, err := arrowx.TakeBatch(arrowx.Pool, batch, rows)
	if err != nil {
		return err
	}
	defer taken.Release()
	return use(taken)
}

func (f *fetcher) close() {
	if f.stop != nil {
		f.stop()
	}
	*f = fetcher{ctx: f.ctx}
}
