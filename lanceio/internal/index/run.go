package index

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/btree"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/ivf"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// Output is what a task has made. Its JSON is stored.
type Output struct {
	// Pieces have the files of a segment each. A model is one without rows.
	Pieces []Piece `json:"pieces,omitempty"`
	// Rows were read from the table, and LeftOut of them had no usable vector.
	Rows    int64 `json:"rows,omitempty"`
	LeftOut int64 `json:"left_out,omitempty"`
	// Warning says why there is no model, and so there are no pieces.
	Warning string `json:"warning,omitempty"`

	// Layout is a vector index's, and Trained tells what a model has seen.
	Layout  ivf.Layout `json:"layout,omitzero"`
	Trained *Trained   `json:"trained,omitempty"`
}

// Piece is the files whose keys in the table's folder begin with a prefix.
type Piece struct {
	Prefix string `json:"prefix"`
	indexfile.Written
}

// runner runs one task.
type runner struct {
	Version
	Task
	column *schema.Field
	prefix string
	// progress hears the rows that a scan has handed on.
	progress func(rows int64)
	model    *ivf.Model
	output   Output
}

// Run does a task, given the outputs that it needs, in order. It writes only keys that begin with prefix.
func (v Version) Run(ctx context.Context, task Task, inputs []Output, prefix string, progress func(rows int64)) (_ Output, err error) {
	r := &runner{Version: v, Task: task, column: v.Manifest.Schema.Column(task.Index.Column), prefix: prefix, progress: progress}
	if r.column == nil {
		return Output{}, failure.Invalid.Errorf("the task was not planned on version %d of %s", v.Manifest.Version, v.Table.URI)
	}
	if task.Index.Type != BTree && task.Step != train {
		files := v.segmentFiles(task.Model)
		if task.Model == "" && inputs[0].Warning != "" {
			return Output{Warning: inputs[0].Warning}, nil
		} else if task.Model == "" {
			files, inputs = v.files(inputs[0].Pieces[0].Prefix), inputs[1:]
		}
		summary, err := ivf.Read(ctx, files)
		if r.model = summary.Model; err != nil {
			return Output{}, v.Table.ExplainMissing(ctx, v.Manifest, err)
		} else if r.model == nil {
			return Output{}, failure.BadInput.Errorf("the model in %s is damaged", v.Table.Store.URI(files.Prefix))
		}
		r.output.Layout = r.model.Layout
	}
	switch task.Step {
	case train:
		err = r.train(ctx)
	case join:
		err = r.join(ctx, inputs)
	default:
		err = r.read(ctx)
	}
	if err != nil {
		return Output{}, v.Table.ExplainMissing(ctx, v.Manifest, err)
	}
	return r.output, nil
}

// write adds a piece to the output.
func (r *runner) write(ctx context.Context, write func(context.Context, indexfile.Files) (indexfile.Written, error)) error {
	prefix := fmt.Sprintf("%s-%d-", r.prefix, len(r.output.Pieces))
	written, err := write(ctx, r.files(prefix))
	r.output.Pieces = append(r.output.Pieces, Piece{prefix, written})
	return err
}

// scan hands on the live rows of some ranges, or of all fragments for nil, and counts them.
func (r *runner) scan(ctx context.Context, ranges []scan.Range, use func(values arrow.Array, ids []uint64) error) (count int64, _ error) {
	options := scan.Options{Columns: []string{r.column.Name}, Ranges: ranges, RowID: true, BatchBytes: 2 << 20, ReadAheadBytes: 16 << 20, Allocator: arrowx.Pool}
	rows, err := scan.New(ctx, r.Table, r.Manifest, options)
	if err != nil {
		return 0, err
	}
	defer rows.Release()
	for err == nil && rows.Next() {
		batch := rows.RecordBatch()
		count, err = count+batch.NumRows(), use(batch.Column(0), batch.Column(1).(*array.Uint64).Uint64Values())
		r.progress(count)
	}
	return count, cmp.Or(err, rows.Err())
}

func (r *runner) read(ctx context.Context) error {
	if r.Index.Type == BTree {
		return r.sort(ctx)
	}
	return r.encode(ctx)
}

func (r *runner) sort(ctx context.Context) (err error) {
	sorter := btree.NewSorter(r.column.Type, r.Rows)
	defer sorter.Release()
	r.output.Rows, err = r.scan(ctx, r.Ranges, func(values arrow.Array, ids []uint64) (err error) {
		if sorter.Bytes() > sortBytes {
			err = r.write(ctx, sorter.Flush)
		}
		sorter.Add(values, ids)
		return err
	})
	if err != nil {
		return err
	}
	return r.write(ctx, sorter.Flush)
}

func (r *runner) encode(ctx context.Context) (err error) {
	encoder := r.model.NewEncoder(r.Rows)
	r.output.Rows, err = r.scan(ctx, r.Ranges, func(values arrow.Array, ids []uint64) error { encoder.Add(values, ids); return nil })
	if err == nil {
		err = r.write(ctx, encoder.Write)
		r.output.LeftOut = r.output.Rows - r.output.Pieces[0].Entries
	}
	return err
}

func (r *runner) join(ctx context.Context, inputs []Output) error {
	var pieces []Piece
	for _, input := range inputs {
		pieces = append(pieces, input.Pieces...)
	}
	if len(pieces) == 1 && len(r.Old) == 0 {
		r.output.Pieces = pieces
		return nil
	}
	var sources []indexfile.Files
	old := roaring.New()
	for _, id := range slices.Sorted(maps.Keys(r.Old)) {
		fragments := roaring.New()
		if err := fragments.UnmarshalBinary(r.Old[id]); err != nil {
			return failure.BadInput.Wrap(err)
		}
		live, err := r.liveIDs(ctx, fragments)
		if err != nil {
			return err
		}
		segment := r.segmentFiles(id)
		segment.Keeps = live.Contains
		sources = append(sources, segment)
		old.Or(fragments)
	}
	err := r.merge(ctx, sources, pieces)
	// Planning reads only footers, so it would choose a faulty segment in every run.
	if isFaulty := failure.BadInput.Is(err) || failure.Unsupported.Is(err) || err == nil && !r.addsUp(); len(sources) == 0 || !isFaulty {
		return err
	}
	again, err := r.readAgain(ctx, old)
	if err != nil {
		return err
	}
	err = r.merge(ctx, nil, append(pieces, again...))
	r.output.Pieces = r.output.Pieces[1:]
	return err
}

// addsUp reports whether the merged segment may list each row once. The optimize of pylance 0.38 leaves a row's old value
// beside its new one.
func (r *runner) addsUp() bool {
	entries := r.output.Pieces[0].Entries
	return entries == r.Rows || r.Index.Type != BTree && entries < r.Rows
}

// readAgain makes pieces for fragments whose old entries are of no use.
func (r *runner) readAgain(ctx context.Context, fragments *roaring.Bitmap) (pieces []Piece, _ error) {
	for i, ranges := range r.shards(r.Index, r.column, fragments) {
		shard := &runner{Version: r.Version, Task: readTask(ranges), column: r.column, prefix: fmt.Sprint(r.prefix, "-again", i), model: r.model}
		shard.Index, shard.progress = r.Index, func(rows int64) { r.progress(r.output.Rows + rows) }
		if err := shard.read(ctx); err != nil {
			return nil, err
		}
		pieces, r.output.Rows, r.output.LeftOut = append(pieces, shard.output.Pieces...), r.output.Rows+shard.output.Rows, r.output.LeftOut+shard.output.LeftOut
	}
	return pieces, nil
}

func (r *runner) merge(ctx context.Context, sources []indexfile.Files, pieces []Piece) error {
	bytes := r.Bytes + 8*r.Rows
	for _, piece := range pieces {
		sources = append(sources, r.files(piece.Prefix))
		for _, size := range piece.Sizes {
			bytes += size
		}
	}
	return r.write(ctx, func(ctx context.Context, to indexfile.Files) (indexfile.Written, error) {
		if r.model == nil {
			return btree.Merge(ctx, sources, r.column.Type, to, bytes)
		}
		return r.model.Merge(ctx, sources, to, r.Rows)
	})
}
