package refresh

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio"
)

// holder is a version of the table, or else a file of results. The zero value is neither.
type holder struct {
	version uint64
	file    string
}

// place is where a result lies. A file's rows are those of fragment 0.
type place struct {
	holder
	row uint64
}

type scanner interface {
	Schema() *arrow.Schema
	Scan(context.Context, lanceio.ScanOptions) (array.RecordReader, error)
}

// fetcher reads results, and keeps what it has opened for that.
type fetcher struct {
	of       *run
	computed map[int][]resultFile
	opened   map[holder]scanner
}

func newFetcher(r *run) fetcher { return fetcher{r, map[int][]resultFile{}, map[holder]scanner{}} }

// locate reports whether a fate's result has been computed, and where it is.
func (f fetcher) locate(ctx context.Context, of fate) (_ place, found bool, _ error) {
	switch of.source {
	case fromFill:
		return place{}, true, nil
	case fromItself:
		return place{holder{version: f.of.Dataset.ReadVersion()}, of.row}, true, nil
	case fromSteps:
		return f.locateComputed(ctx, of.row)
	}
	seeker := f.of.byTask[seeking][of.source]
	if seeker.Files != nil {
		return place{holder{file: seeker.Files[of.row>>32]}, uint64(uint32(of.row))}, true, nil
	}
	return place{holder{version: seeker.Version}, of.row}, true, nil
}

func (f fetcher) locateComputed(ctx context.Context, address uint64) (_ place, found bool, _ error) {
	computer := f.of.computer(address)
	files, isLoaded := f.computed[computer.Index]
	if !isLoaded {
		receipts, err := f.of.receiptsOf(ctx, computer)
		if err != nil {
			return place{}, false, err
		}
		files = receipts[0].Results
		for i := range files {
			files[i].Name = f.of.scratch.URI(files[i].Name)
		}
		f.computed[computer.Index] = files
	}
	for i := range files {
		if offset, found := files[i].find(address); found {
			return place{holder{file: files[i].Name}, offset}, true, nil
		}
	}
	return place{}, false, nil
}

// fetch reads each place once. It returns each one's state, and its index among the batches' rows, or -1 if it has no holder.
func (f fetcher) fetch(ctx context.Context, places []place) (batches []arrow.RecordBatch, indices []int32, states []state, err error) {
	var holders []holder
	wanted := map[holder][]int{}
	for i, at := range places {
		if wanted[at.holder] == nil && at.holder != (holder{}) {
			holders = append(holders, at.holder)
		}
		wanted[at.holder] = append(wanted[at.holder], i)
	}
	indices, states = slices.Repeat([]int32{-1}, len(places)), make([]state, len(places))
	var fetched []state
	var size int64
	for _, from := range holders {
		var rows []uint64
		for _, i := range wanted[from] {
			rows = append(rows, places[i].row)
		}
		slices.Sort(rows)
		rows = slices.Compact(rows)
		first := len(fetched)
		offsets, uses := make([]int, len(wanted[from])), make([]int64, len(rows))
		for n, i := range wanted[from] {
			offsets[n], _ = slices.BinarySearch(rows, places[i].row)
			uses[offsets[n]]++
		}
		err = f.read(ctx, from, rows, func(batch arrow.RecordBatch) error {
			size += arrowx.Bytes(batch)
			for row, count := range uses[len(fetched)-first:][:batch.NumRows()] {
				if count > 1 {
					size += (count - 1) * arrowx.RowBytes(batch, row, 1)
				}
			}
			if size > maxWindowBytes && len(places) > 1 {
				return errTooLarge
			}
			batch.Retain()
			batches, fetched = append(batches, batch), append(fetched, f.of.statesOf(batch)...)
			return nil
		})
		if err == nil && len(fetched)-first != len(rows) {
			err = fmt.Errorf("%d results were sought in %+v, and %d found", len(rows), from, len(fetched)-first)
		}
		if err != nil {
			return batches, nil, nil, err
		}
		for n, i := range wanted[from] {
			indices[i], states[i] = int32(first+offsets[n]), fetched[first+offsets[n]]
		}
	}
	return batches, indices, states, nil
}

func (f fetcher) read(ctx context.Context, from holder, rows []uint64, use func(arrow.RecordBatch) error) (err error) {
	source := f.opened[from]
	if source == nil && from.file != "" {
		source, err = lanceio.OpenFile(ctx, from.file)
	} else if source == nil {
		source, err = f.of.open(ctx, from.version)
	}
	if err != nil {
		return err
	}
	f.opened[from] = source
	// The holder may predate an error column.
	schema := source.Schema()
	columns := slices.DeleteFunc(append(arrowx.FieldNames(f.of.values), f.of.State), func(name string) bool {
		found, exists := schema.FieldsByName(name)
		wanted, _ := f.of.Dataset.Schema().FieldsByName(name)
		return !exists || !arrowx.SameType(found[0].Type, wanted[0].Type)
	})
	scan, err := source.Scan(ctx, lanceio.ScanOptions{Columns: columns, Ranges: rangesOf(rows), Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	defer scan.Release()
	for err == nil && scan.Next() {
		err = use(scan.RecordBatch())
	}
	return cmp.Or(err, scan.Err())
}
