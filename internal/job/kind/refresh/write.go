package refresh

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/lanceio"
)

// The rows that are gathered at once begin few, and grow towards windowBytes. If they pass maxWindowBytes, fewer are tried.
const firstWindowRows, maxWindowRows, windowBytes, maxWindowBytes = 16, 1 << 16, 16 << 20, 64 << 20

var errTooLarge = errors.New("the rows are too large to gather at once")

// writer gives the rows of a shard's fragments their fates.
type writer struct {
	*run
	fetcher
	// keptKeys are those of the rows that keep values of unknown origin.
	keptKeys   map[uint64]rowkey.Key
	windowRows int
}

func (r *run) write(ctx context.Context) error {
	w := &writer{run: r, fetcher: newFetcher(r), keptKeys: map[uint64]rowkey.Key{}, windowRows: firstWindowRows}
	fates, err := w.loadFates(ctx)
	if err != nil {
		return err
	}
	table, err := r.table(ctx)
	if err != nil {
		return err
	}
	for _, fragment := range table.Fragments() {
		if !slices.Contains(r.shard.Fragments, fragment.ID) {
			continue
		}
		at := func(address uint64) int {
			i, _ := slices.BinarySearchFunc(fates, address, func(f fate, address uint64) int { return cmp.Compare(f.address, address) })
			return i
		}
		if err := w.writeFragment(ctx, table, fragment, fates[at(fragment.ID<<32):at((fragment.ID+1)<<32)]); err != nil {
			return err
		}
	}
	return nil
}

// loadFates returns them in order of address, and starts the receipt from the scan of the same fragments.
func (w *writer) loadFates(ctx context.Context) (fates []fate, _ error) {
	scans, err := w.receiptsOf(ctx, w.byTask[scanning][w.shard.Index])
	if err != nil {
		return nil, err
	}
	w.receipt.Standings = maps.Clone(scans[0].Standings)
	matched, err := w.recordsOf(ctx, matching, &w.matches)
	if err != nil {
		return nil, err
	}
	read := func(files []shuffle.File, part int, decode func(shuffle.Record) fate) error {
		return shuffle.Read(ctx, w.scratch, files, part, part+1, func(record shuffle.Record) error {
			fates = append(fates, decode(record))
			return nil
		})
	}
	scanned := []shuffle.File{scans[0].Records}
	err = cmp.Or(
		read(matched, 2*len(w.byTask[computing])+w.shard.Index, fateOf),
		read(scanned, clearPart, func(row shuffle.Record) fate { return fate{address: row.Value, source: fromFill} }),
		read(scanned, keptPart, func(row shuffle.Record) fate {
			w.keptKeys[row.Value] = row.Key
			return fate{address: row.Value, source: fromItself, row: row.Value}
		}),
	)
	slices.SortFunc(fates, func(a, b fate) int { return cmp.Compare(a.address, b.address) })
	return fates, err
}

func (w *writer) writeFragment(ctx context.Context, table *lanceio.Dataset, fragment lanceio.Fragment, fates []fate) error {
	file, err := w.files.NewWriter(ctx, w.attempt, table, fragment, &columnfile.ReadRows{})
	if err != nil {
		return err
	}
	for len(fates) > 0 && err == nil {
		window := fates[:min(len(fates), w.windowRows)]
		if err = w.writeWindow(ctx, file, window); errors.Is(err, errTooLarge) {
			w.windowRows, err = len(window)/8+1, nil
		} else {
			fates = fates[len(window):]
		}
		w.attempt.Progress(protocol.Heartbeat{})
	}
	var output flow.Output
	if err == nil {
		err = file.Finish(&output)
	}
	if err != nil {
		file.Abort()
	}
	w.receipt.Output.Files = append(w.receipt.Output.Files, output.Files...)
	return err
}

func (w *writer) writeWindow(ctx context.Context, file *columnfile.Writer, fates []fate) error {
	var given []fate
	var places []place
	for _, f := range fates {
		at, found, err := w.locate(ctx, f)
		if err != nil {
			return err
		} else if found {
			given, places = append(given, f), append(places, at)
		}
	}
	batches, indices, states, err := w.fetch(ctx, places)
	defer func() { releaseAll(batches) }()
	if err != nil {
		return err
	}
	if pending := len(fates) - len(given); pending > 0 { // they lay beyond the budget
		w.receipt.Written.Pending += int64(pending)
		w.receipt.Standings[fates[0].address>>32] = unsettled
	}
	if len(given) == 0 {
		return nil
	}
	var fetched int32
	for _, batch := range batches {
		fetched += int32(batch.NumRows())
	}
	addresses := make([]uint64, len(given))
	for i, f := range given {
		if addresses[i] = f.address; f.source == fromItself {
			states[i] = state{key: w.keptKeys[f.address], tag: w.tag(), flags: present}
		}
		if w.count(f, states[i]); f.source == fromFill || states[i].has(omitted) {
			indices[i] = fetched
		}
	}
	if slices.Contains(indices, fetched) {
		batches = append(batches, w.fillRow())
	}
	values, err := w.arrange(batches, indices)
	if err != nil {
		return failure.BadInput.Wrap(err)
	}
	defer values.Release()
	fill := w.fillRow()
	defer fill.Release()
	w.windowRows = int(min(windowBytes/(arrowx.Bytes(fill)+1)+1, windowBytes*values.NumRows()/(arrowx.Bytes(values)+1)+1, 16*int64(w.windowRows), maxWindowRows))
	return w.store(file, values, states, addresses)
}

func (w *writer) fillRow() arrow.RecordBatch {
	var fills []arrow.Array
	for _, field := range w.values.Fields() {
		fills = append(fills, w.files.Fill(field.Name))
	}
	return array.NewRecordBatch(w.values, fills, 1)
}

func (w *writer) count(f fate, s state) {
	counts, fragment := &w.receipt.Written, f.address>>32
	switch {
	case f.source == fromFill:
	case !f.isFirst:
		counts.Reused++
	case s.has(omitted):
		counts.Computed, counts.Omitted = counts.Computed+1, counts.Omitted+1
	default:
		counts.Computed++
	}
	if s.has(failed) && !s.has(omitted) {
		counts.Failed++
	}
	if s.has(failed) && w.receipt.Standings[fragment] == settled {
		w.receipt.Standings[fragment] = settledWithFailures
	}
}

// store writes values as the file version can hold them, with states that vouch for just that.
func (w *writer) store(file *columnfile.Writer, values arrow.RecordBatch, states []state, addresses []uint64) error {
	storable, _ := arrowx.BuildBatch(w.values, values.NumRows(), func(i int) (arrow.Array, error) {
		values.Column(i).Retain()
		return w.files.Storable(values.ColumnName(i), values.Column(i)), nil
	})
	defer storable.Release()
	for row, hash := range hashRows(columnsOf(storable, w.outputs), len(states)) {
		states[row].outputs = hash
	}
	rows := w.withStates(storable, states, addresses)
	defer rows.Release()
	return file.Write(rows)
}
