package assetio

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

const (
	readConcurrency = 16
	// Ranges are read together across a gap that costs less to fetch than another request would.
	localGapBytes  = 8 << 10
	remoteGapBytes = 256 << 10
	// maxBatchBytes turns a batch that would exhaust the worker's memory into an error that says what to change.
	maxBatchBytes = 16 << 30
)

// sourceFile is a file and the parts of it that a column needs.
type sourceFile struct {
	path   string
	size   int64
	pieces []piece
}

// piece is size bytes that go from a file to a place in the output.
type piece struct{ from, to, size int64 }

// Read returns the bytes of a column's assets, in the type that [ReadType] gives. Nulls stay null.
func Read(ctx context.Context, mem memory.Allocator, values arrow.Array) (arrow.Array, error) {
	if _, err := ReadType(values.DataType()); err != nil {
		return nil, err
	}
	c, err := takeApart(values)
	if err != nil {
		return nil, err
	}
	files, err := measureFiles(ctx, c.assets)
	if err != nil {
		return nil, err
	}
	offsets, valid := make([]int64, len(c.assets)+1), make([]byte, len(c.assets))
	for i := range c.assets {
		a := &c.assets[i]
		size := int64(len(a.data))
		if a.inFile() {
			file := files[a.path]
			var from int64
			if from, size, err = a.extent(file.size); err != nil {
				return nil, err
			} else if size > 0 {
				file.pieces = append(file.pieces, piece{from, offsets[i], size})
			}
		}
		if size > maxBatchBytes-offsets[i] {
			return nil, failure.Invalid.Errorf("the assets of a batch of %d rows pass the limit of %d GiB: lower read.batch_size", values.Len(), maxBatchBytes>>30)
		}
		if offsets[i+1] = offsets[i] + size; a.form != null {
			valid[i] = 1
		}
	}

	mem = arrowx.OrDefault(mem)
	data := arrowx.NewDirtyBuffer(mem, int(offsets[len(c.assets)]))
	for i := range c.assets {
		copy(data.Bytes()[offsets[i]:], c.assets[i].data)
	}
	if err := fetch(ctx, files, data.Bytes()); err != nil {
		data.Release()
		return nil, err
	}
	buffers := []*memory.Buffer{arrowx.NewBitmap(mem, valid, 1), offsetBuffer[int64](mem, offsets), data}
	return c.assemble(mem, newArray(arrow.BinaryTypes.LargeBinary, valid, buffers, nil)), nil
}

func measureFiles(ctx context.Context, assets []asset) (map[string]*sourceFile, error) {
	files := map[string]*sourceFile{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readConcurrency)
	for i := range assets {
		if a := &assets[i]; a.inFile() && files[a.path] == nil {
			file := &sourceFile{path: a.path}
			files[a.path] = file
			group.Go(func() (err error) {
				file.size, err = fileSize(ctx, file.path)
				return err
			})
		}
	}
	return files, group.Wait()
}

func fetch(ctx context.Context, files map[string]*sourceFile, out []byte) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readConcurrency)
	for _, file := range files {
		for _, run := range file.runs() {
			group.Go(func() error { return file.read(ctx, run, out) })
		}
	}
	return group.Wait()
}

// run is the pieces that one read covers.
type run struct {
	pieces     []piece
	start, end int64
	// direct is set when the pieces follow each other in the output as in the file, and so need no copying.
	direct bool
}

func (f *sourceFile) runs() []run {
	gap := int64(remoteGapBytes)
	if location.IsLocal(f.path) {
		gap = localGapBytes
	}
	slices.SortStableFunc(f.pieces, func(a, b piece) int { return cmp.Compare(a.from, b.from) })
	var runs []run
	for i, p := range f.pieces {
		if len(runs) > 0 {
			if last := &runs[len(runs)-1]; p.from <= last.end+gap && max(last.end, p.from+p.size)-last.start <= chunkBytes {
				last.direct = last.direct && p.from == last.end && p.to-last.pieces[0].to == p.from-last.start
				last.pieces, last.end = f.pieces[i-len(last.pieces):i+1], max(last.end, p.from+p.size)
				continue
			}
		}
		runs = append(runs, run{f.pieces[i : i+1], p.from, p.from + p.size, true})
	}
	return runs
}

func (f *sourceFile) read(ctx context.Context, r run, out []byte) error {
	file, err := openFile(ctx, f.path, f.size)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.Size() != f.size {
		return fmt.Errorf("%s changed while it was being read", f.path)
	}
	if r.direct {
		_, err := file.ReadAt(out[r.pieces[0].to:][:r.end-r.start], r.start)
		return blameFile(err)
	}
	scratch := arrowx.NewDirtyBuffer(arrowx.Pool, int(r.end-r.start))
	defer scratch.Release()
	if _, err := file.ReadAt(scratch.Bytes(), r.start); err != nil {
		return blameFile(err)
	}
	for _, p := range r.pieces {
		copy(out[p.to:p.to+p.size], scratch.Bytes()[p.from-r.start:])
	}
	return nil
}
