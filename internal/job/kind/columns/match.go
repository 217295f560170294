package columns

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// taskRecords is the scratch file that a task emits.
const taskRecords = "records"

// taskRun is one attempt at a task.
type taskRun struct {
	*plan
	attempt kind.Attempt
	scratch storage.Store
	records *shuffle.Writer
}

func (p *plan) runTask(ctx context.Context, t *task, attempt kind.Attempt) (_ *receipt, err error) {
	r := &taskRun{plan: p, attempt: attempt}
	if r.scratch, err = storage.Open(ctx, attempt.Stage.ScratchURI()); err != nil {
		return nil, err
	}
	all, err := p.loadTasks(ctx, attempt)
	if err == nil {
		_, err = p.base(ctx)
	}
	if err != nil {
		return nil, err
	}
	parts := hashParts
	if t.Match != nil {
		parts = len(all.hashes)
	}
	r.records = shuffle.NewWriter(ctx, r.scratch, attempt.Name+"-records", parts, p.Upload())
	defer r.records.Abort()
	switch {
	case t.Hash != nil:
		err = r.hash(ctx, *t.Hash)
	case t.Match != nil:
		err = r.match(ctx, all, t.Match[0], t.Match[1])
	default:
		err = r.seek(ctx, t.Seek)
	}
	if err != nil {
		return nil, err
	}
	file, err := r.records.Commit()
	done := &receipt{Receipt: flow.Receipt{Attempt: attempt.Name}, Runs: file.Runs}
	if file.Name != "" {
		done.Output.Scratch = map[string]spool.File{taskRecords: file.File}
	}
	return done, err
}

func (r *taskRun) emit(key rowkey.Key, value uint64) error {
	return r.records.Add(int(key.High>>56), shuffle.Record{Key: key, Value: value})
}

// hash emits the key and the address of each row that a unit reads.
func (r *taskRun) hash(ctx context.Context, rows dataset.Shard) error {
	reader, err := r.Source.Read(ctx, rows, dataset.ReadOptions{RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	if reader.Schema(); reader.Err() != nil {
		return reader.Err()
	}
	return rowkey.EachBatch(reader, r.keyed(ctx, r.emit))
}

// keyed is [rowkey.Keyed], with blobs counting by their bytes.
func (r *taskRun) keyed(ctx context.Context, use func(key rowkey.Key, address uint64) error) func(arrow.RecordBatch, []uint64) error {
	each, inputs := rowkey.Keyed(use), r.blobInputs()
	return func(rows arrow.RecordBatch, addresses []uint64) error {
		r.attempt.Progress(protocol.Heartbeat{})
		rows, err := inputs.Digested(ctx, rows, nil)
		if err != nil {
			return err
		}
		defer rows.Release()
		return each(rows, addresses)
	}
}

// seek emits the key and the place of each result that is still there, once, although several attempts may have saved it.
func (r *taskRun) seek(ctx context.Context, files []spool.File) error {
	var seen map[uint64]bool
	for number, file := range files {
		k := describe(file)
		if number == 0 || describe(files[number-1]).fragment() != k.fragment() {
			seen = map[uint64]bool{}
		}
		values, err := r.findValues(ctx, r.scratch, file)
		if err != nil {
			return err
		}
		err = r.eachResult(ctx, file, func(key rowkey.Key, p place) error {
			isUsable := p.isOmitted() && !r.needsAllRows() || !p.isOmitted() && values != nil
			if identity := key.Low + uint64(p.offset()); isUsable && !seen[identity] {
				seen[identity] = true
				return r.emit(key, uint64(p.inFile(number)))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *taskRun) eachResult(ctx context.Context, file spool.File, use func(rowkey.Key, place) error) error {
	r.attempt.Progress(protocol.Heartbeat{})
	read := func(use func(rowkey.Key, place) error) error {
		return shuffle.Read(ctx, r.scratch, []shuffle.File{shuffle.Whole(file)}, 0, 1, func(record shuffle.Record) error { return use(record.Key, place(record.Value)) })
	}
	if !r.blobInputs().Any() {
		return read(use)
	}
	// The stored keys cover where blobs lay. To read their bytes is left until it is needed, which is now.
	k := describe(file)
	var places []place
	var ranges []lanceio.RowRange
	err := read(func(_ rowkey.Key, p place) error {
		places, ranges = append(places, p), withRow(ranges, k.fragment(), p.offset())
		return nil
	})
	if err != nil {
		return err
	}
	err = r.scanInputs(ctx, k.version, ranges, r.keyed(ctx, func(key rowkey.Key, _ uint64) error {
		p := places[0]
		places = places[1:]
		return use(key, p)
	}))
	if err != nil {
		if _, gone := lanceio.Open(ctx, r.Stage.Write.URI, lanceio.AtVersion(k.version)); errors.Is(gone, lanceio.ErrNotFound) {
			return nil // someone's clean-up has taken them
		}
	}
	return err
}

func (r *taskRun) scanInputs(ctx context.Context, version uint64, ranges []lanceio.RowRange, use func(arrow.RecordBatch, []uint64) error) error {
	table, err := lanceio.Open(ctx, r.Stage.Write.URI, lanceio.AtVersion(version))
	if err != nil {
		return err
	}
	scan, err := table.Scan(ctx, lanceio.ScanOptions{Columns: arrowx.FieldNames(r.Source.Schema()), Ranges: ranges, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	return rowkey.EachBatch(scan, use)
}

// withRow adds a row that follows all those in ranges.
func withRow(ranges []lanceio.RowRange, fragment uint64, offset uint32) []lanceio.RowRange {
	if n := len(ranges); n > 0 && ranges[n-1].End == int64(offset) {
		ranges[n-1].End++
		return ranges
	}
	return append(ranges, lanceio.RowRange{Fragment: fragment, Start: int64(offset), End: int64(offset) + 1})
}

// match pairs the rows and the results of each key in order, so that a transform which draws at random gives no two rows
// one answer. It emits, in the part of each row's unit, the row's address as a key with the result's place.
func (r *taskRun) match(ctx context.Context, all *tasks, first, end int) error {
	emitted, err := recordsOf(ctx, r.attempt.Stage, slices.Concat(all.seeks, all.hashes))
	if err != nil {
		return err
	}
	type entry struct {
		shuffle.Record
		task int
	}
	sorted := func(files []shuffle.File) (entries []entry, err error) {
		entries = make([]entry, 0, shuffle.Count(files, first, end))
		for i := 0; i < len(files) && err == nil; i++ {
			r.attempt.Progress(protocol.Heartbeat{})
			err = shuffle.Read(ctx, r.scratch, files[i:i+1], first, end, func(record shuffle.Record) error {
				entries = append(entries, entry{record, i})
				return nil
			})
		}
		slices.SortFunc(entries, func(a, b entry) int {
			return cmp.Or(compareKeys(a.Key, b.Key), cmp.Compare(a.task, b.task), cmp.Compare(a.Value, b.Value))
		})
		return entries, err
	}
	results, err := sorted(emitted[:len(all.seeks)])
	if err != nil {
		return err
	}
	rows, err := sorted(emitted[len(all.seeks):])
	filesBefore := []int{0}
	for i, s := range all.seeks {
		filesBefore = append(filesBefore, filesBefore[i]+len(s.Task.Seek))
	}
	for len(rows) > 0 && len(results) > 0 && err == nil {
		row, result := rows[0], results[0]
		order := compareKeys(row.Key, result.Key)
		if order == 0 {
			err = r.records.Add(row.task, shuffle.Record{Key: rowkey.Key{Low: row.Value}, Value: uint64(place(result.Value).inFile(filesBefore[result.task]))})
		}
		if order <= 0 {
			rows = rows[1:]
		}
		if order >= 0 {
			results = results[1:]
		}
	}
	return err
}

func compareKeys(a, b rowkey.Key) int {
	return cmp.Or(cmp.Compare(a.High, b.High), cmp.Compare(a.Low, b.Low))
}
