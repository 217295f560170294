package refresh

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/lanceio"
)

// compute passes through the steps those of the shard's rows that matching has chosen, and that no attempt has saved.
func (r *run) compute(ctx context.Context) error {
	rows, err := r.chosenRows(ctx)
	if err != nil || len(rows) == 0 {
		return err
	}
	folder := fmt.Sprintf("%s/%s/%d", r.resultsFolder(), r.Basis, r.shard.Index)
	done, err := r.resume(ctx, folder)
	if err != nil {
		return err
	}
	chosen := int64(len(rows))
	if rows = slices.DeleteFunc(rows, done.Has); len(rows) > 0 {
		saving, stop := flow.WithSaveGrace(ctx)
		defer stop()
		err = r.transform(ctx, rows, &saver{ctx: saving, run: r, folder: folder}, chosen-int64(len(rows)))
	}
	r.receipt.Recovered = chosen - int64(len(rows))
	r.receipt.Output.Rows = r.receipt.Recovered + r.receipt.Report.RowsOut
	r.receipt.Report.RowsIn = chosen
	return err
}

// chosenRows returns them in order. The budget, less what the job has spent under other plans, goes to the first shards' rows.
// What is left goes to rows that failed before, from another place in each plan, so that those which always fail hold up none.
func (r *run) chosenRows(ctx context.Context) (rows []uint64, _ error) {
	fates, err := r.recordsOf(ctx, matching, &r.matches)
	if err != nil {
		return nil, err
	}
	budget, shards := cmp.Or(r.Stage.Read.MaxRows, math.MaxInt64), len(r.byTask[computing])
	matches, _ := r.matches.Get(nil) // they have just been loaded
	for _, done := range matches {
		budget -= done.Recovered
	}
	for _, firstPart := range []int{0, shards} {
		part, total := firstPart+r.shard.Index, shuffle.Count(fates, firstPart, firstPart+shards)
		var own []uint64
		err := shuffle.Read(ctx, r.scratch, fates, part, part+1, func(record shuffle.Record) error {
			own = append(own, fateOf(record).address)
			return nil
		})
		if err != nil {
			return nil, err
		}
		slices.Sort(own)
		place := shuffle.Count(fates, firstPart, part)
		if firstPart > 0 {
			place += int64(crc32.ChecksumIEEE([]byte(r.Basis)))
		}
		for i, address := range own {
			if (place+int64(i))%total < budget {
				rows = append(rows, address)
			}
		}
		budget -= total
	}
	slices.Sort(rows)
	return rows, nil
}

// resume takes the files of the shard's earlier attempts into the receipt, and returns the rows that succeeded there.
func (r *run) resume(ctx context.Context, folder string) (done rowset.Set, _ error) {
	files, err := r.scratch.List(ctx, folder)
	for i := 0; i < len(files) && err == nil; i++ {
		if !isResultFile(files[i]) {
			continue
		}
		file := resultFile{File: spool.File{Name: files[i].Key, Size: files[i].Size}}
		err = r.eachSaved(ctx, r.scratch.URI(file.Name), func(s state, address uint64) error {
			if file.add(address); s.has(failed) {
				file.Retried.Add(address)
			} else {
				done.Add(address)
			}
			return nil
		})
		r.receipt.Results = append(r.receipt.Results, file)
	}
	return done, err
}

func (r *run) transform(ctx context.Context, rows []uint64, results *saver, resumed int64) error {
	table, err := r.table(ctx)
	if err != nil {
		return err
	}
	io := r.Stage.Write.IO
	scan, err := table.Scan(ctx, lanceio.ScanOptions{
		Columns: append([]string{}, r.Inputs...), Ranges: rangesOf(rows), RowAddress: true, Allocator: arrowx.Pool,
		BatchRows: r.Stage.Read.BatchSize, BatchBytes: min(int64(io.TargetBatchBytes)/4, 16<<20), ReadAheadBytes: int64(io.MaxBufferedBytes) / 8,
	})
	if err != nil {
		return err
	}
	defer scan.Release()
	c := &computation{run: r, RecordReader: scan, results: results, rows: rows, resumed: resumed, causes: definition.ErrorColumns(r.Stage)}
	c.keysOf = func(rows arrow.RecordBatch) ([]rowkey.Key, error) { return r.readKeys(ctx, table, rows, nil) }
	defer c.release()
	options := steps.RunOptions{Plan: r.attempt.PlanID, ShardID: r.shard.Index, RowIDs: true, NoRepeats: true, Allocator: arrowx.Pool, Progress: c.reached}
	r.receipt.Report, err = r.attempt.Runtime.Run(ctx, r.Program(), c, options, c.keep)
	files, saveErr := results.save() // after a failure too
	r.receipt.Results = append(r.receipt.Results, files...)
	return cmp.Or(err, saveErr)
}

// computation is the steps' input, and pairs their output with it.
type computation struct {
	*run
	array.RecordReader
	keysOf  func(arrow.RecordBatch) ([]rowkey.Key, error)
	err     error
	results *saver
	causes  []string
	resumed int64
	// batch is the scan's, with its addresses under the name that the steps know.
	batch arrow.RecordBatch
	// rows are the addresses that done does not cover, and keys those of them that have been read.
	rows    []uint64
	keys    []rowkey.Key
	emitted []arrow.RecordBatch
	done    steps.Report
}

func (c *computation) Next() bool {
	if c.batch != nil {
		c.batch.Release()
		c.batch = nil
	}
	if !c.RecordReader.Next() {
		return false
	}
	read := c.RecordReader.RecordBatch()
	keys, err := c.keysOf(read)
	if c.err = err; err != nil {
		return false
	}
	fields := read.Schema().Fields()
	fields[len(fields)-1].Name = spec.RowIDColumn
	c.batch, c.keys = array.NewRecordBatch(arrow.NewSchema(fields, nil), read.Columns(), read.NumRows()), append(c.keys, keys...)
	return true
}

func (c *computation) RecordBatch() arrow.RecordBatch { return c.batch }

func (c *computation) Err() error { return cmp.Or(c.err, c.RecordReader.Err()) }

func (c *computation) keep(batch arrow.RecordBatch) error {
	batch.Retain()
	c.emitted = append(c.emitted, batch)
	return nil
}

func (c *computation) release() {
	releaseAll(c.emitted)
	if c.batch != nil {
		c.batch.Release()
	}
}

func releaseAll(batches []arrow.RecordBatch) {
	for _, batch := range batches {
		batch.Release()
	}
}

// reached saves a result for each row that done newly covers.
func (c *computation) reached(done steps.Report) error {
	gained := done.Since(c.done)
	rows, keys, emitted := c.rows[:gained.RowsIn], c.keys[:gained.RowsIn], c.emitted
	c.rows, c.keys, c.emitted, c.done = c.rows[len(rows):], c.keys[len(keys):], nil, done
	defer releaseAll(emitted)

	states, indices := make([]state, len(rows)), slices.Repeat([]int32{-1}, len(rows))
	var row, count int
	unexplained := gained.RowsSkipped + gained.RowsFailed
	for _, batch := range emitted {
		causes := columnsOf(batch, c.causes)
		for i, address := range columnfile.Addresses(batch) {
			next, found := slices.BinarySearch(rows[row:], address)
			if !found {
				return failure.Transform.Errorf("row address %d is repeated, out of order or outside its shard", address)
			}
			row += next
			if slices.ContainsFunc(causes, func(cause arrow.Array) bool { return cause.IsValid(i) }) {
				states[row].flags, unexplained = failed, unexplained-1
			}
			indices[row], count, row = int32(count), count+1, row+1
		}
	}
	for row := range states {
		// The steps do not say which of the omitted rows failed, so all beside such a row are open to a retry.
		if indices[row] < 0 && unexplained > 0 {
			states[row].flags = omitted | failed
		} else if indices[row] < 0 {
			states[row].flags = omitted
		}
		states[row].key, states[row].tag, states[row].flags = keys[row], c.tag(), states[row].flags|present
	}
	values, err := c.arrange(emitted, indices)
	if err != nil {
		return failure.BadInput.Wrap(err)
	}
	defer values.Release()
	results := c.withStates(values, states, rows)
	defer results.Release()
	read := c.resumed + done.RowsIn
	share := float64(read) / float64(read+int64(len(c.rows)))
	beat := protocol.Heartbeat{RowsRead: read, RowsWritten: c.resumed + done.RowsOut, RowsFailed: done.RowsFailed, BytesDone: int64(share * float64(c.shard.Bytes()))}
	return c.results.add(results, slices.ContainsFunc(states, func(s state) bool { return !s.has(failed) }), beat)
}

// arrange takes the values to write from the rows of some batches. A negative index, or a column that a batch lacks, gives nulls.
func (p *plan) arrange(batches []arrow.RecordBatch, indices []int32) (arrow.RecordBatch, error) {
	return arrowx.BuildBatch(p.values, int64(len(indices)), func(i int) (arrow.Array, error) {
		field := p.values.Field(i)
		pieces := []arrow.Array{arrowx.Nulls(arrowx.Pool, field.Type, 0)}
		defer func() {
			for _, piece := range pieces {
				piece.Release()
			}
		}()
		for _, batch := range batches {
			if !batch.Schema().HasField(field.Name) {
				pieces = append(pieces, arrowx.Nulls(arrowx.Pool, field.Type, int(batch.NumRows())))
			} else if piece, err := arrowx.CastRounding(arrowx.Pool, columnsOf(batch, []string{field.Name})[0], field.Type); err != nil {
				return nil, fmt.Errorf("column %q: %w", field.Name, err)
			} else {
				pieces = append(pieces, piece)
			}
		}
		all, err := arrowx.Concat(arrowx.Pool, pieces[min(len(batches), 1):])
		if err != nil {
			return nil, err
		}
		defer all.Release()
		return arrowx.Take(arrowx.Pool, all, indices)
	})
}
