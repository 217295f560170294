package merge

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// parkedRows is the use of a scratch file.
const parkedRows = "rows"

// parker stores a shard's rows as they leave the steps, and their keys.
type parker struct {
	key      *arrow.Schema
	rows     *spool.Writer
	keys     *shuffle.Writer
	position uint64
	records  shuffle.File
	// refusesBlanks is set for CSV, where a missing text reads as "". All rows without a key would count as one.
	refusesBlanks bool
}

func (r *run) park(ctx context.Context) error {
	key, err := r.Dataset.KeySchema(r.options().Key)
	if err != nil {
		return err
	}
	w := &parker{
		key:  key,
		rows: spool.NewWriter(ctx, r.scratch, r.Name+"-rows.arrow", r.Upload()).Streaming(),
		keys: shuffle.NewWriter(ctx, r.scratch, r.Name+"-keys", hashParts, r.Upload()),

		refusesBlanks: r.Source.Format() == dataset.CSV,
	}
	written, err := r.RunShard(ctx, &r.shard.Shard, r.Attempt, w, flow.RunOptions{})
	r.receipt.Receipt, r.receipt.Records = *written, w.records
	return err
}

func (w *parker) Write(batch arrow.RecordBatch) error {
	keys, nullRow, err := rowkey.Columns(batch, w.key)
	if nullRow >= 0 {
		return fmt.Errorf("%w in row %d of what this shard gives", err, w.position+uint64(nullRow)+1)
	} else if err != nil {
		return err
	}
	defer keys.Release()
	for row := 0; w.refusesBlanks && row < int(keys.NumRows()); row++ {
		if isBlank(keys, row) {
			return failure.BadInput.Errorf("the key, %s, is blank in row %d of what this shard gives: fill it in, or filter such rows out",
				strings.Join(arrowx.FieldNames(w.key), ", "), w.position+uint64(row)+1)
		}
	}
	for _, key := range rowkey.Of(keys.Columns(), int(keys.NumRows())) {
		if err := w.keys.Add(partOf(key), shuffle.Record{Key: key, Value: w.position}); err != nil {
			return err
		}
		w.position++
	}
	return w.rows.Write(batch)
}

// isBlank reports whether each column of a row is an empty text.
func isBlank(batch arrow.RecordBatch, row int) bool {
	return !slices.ContainsFunc(batch.Columns(), func(column arrow.Array) bool {
		texts, isText := column.(array.StringLike)
		return !isText || texts.Value(row) != ""
	})
}

func (w *parker) Finish(output *flow.Output) error {
	rows, err := w.rows.Commit()
	if err != nil {
		return err
	} else if rows.Name != "" {
		output.Scratch = map[string]spool.File{parkedRows: rows}
	}
	w.records, err = w.keys.Commit()
	return err
}

func (w *parker) Abort() {
	w.rows.Abort()
	w.keys.Abort()
}

// write gives each of a shard's parked rows the fate that matching has decided.
func (r *run) write(ctx context.Context) error {
	sources, err := r.receiptsOf(ctx, mutation.Read, &r.sources)
	if err != nil {
		return err
	}
	matches, err := r.receiptsOf(ctx, matchKeys, &r.matches)
	if err != nil {
		return err
	}
	index, parked := r.shard.Index, sources[r.shard.Index].Output
	addresses := slices.Repeat([]uint64{lanceio.NewRow}, int(parked.Rows))
	err = shuffle.Read(ctx, r.scratch, recordsOf(matches), index, index+1, func(fate shuffle.Record) error {
		addresses[fate.Key.Low] = fate.Value
		return nil
	})
	if err != nil {
		return err
	}
	merger, err := r.Dataset.NewMerger(ctx, r.Name, r.options().Key, lancetarget.WriterOptions(r.plan.Stage.Write.IO, index))
	if err != nil {
		return err
	}
	defer merger.Abort()
	err = spool.Read(ctx, r.scratch, parked.Scratch[parkedRows], func(batch arrow.RecordBatch) error {
		own := addresses[:batch.NumRows()]
		addresses = addresses[len(own):]
		r.Progress(protocol.Heartbeat{})
		return merger.Write(batch, own)
	})
	if err != nil {
		return err
	}
	merged, err := merger.Close()
	r.receipt.Output.Files, r.receipt.Deleted, r.receipt.Updated, r.receipt.Unchanged = merged.Files, merged.Updated, merged.Updated.Len(), merged.Unchanged
	return err
}
