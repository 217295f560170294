package format

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/discover"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/lanceio"
)

// What lanceio chooses by itself, which a request can only lower.
const (
	lanceBatchBytes     = 16 << 20
	lanceReadAheadBytes = 64 << 20
)

// readAheadFor keeps the bytes of a local file, which has no latency to hide, within the processor's cache.
func readAheadFor(locator discover.Locator, uri string) int64 {
	if locator.Bucket == nil && location.IsLocal(uri) {
		return 4 << 20
	}
	return lanceReadAheadBytes
}

// Table is one version of a Lance dataset.
type Table struct {
	*lanceio.Dataset
	schema    *arrow.Schema
	fragments []TableFragment
	byID      map[uint64]int
	readAhead int64
}

// TableFragment is one fragment, as a part of all its physical rows.
type TableFragment struct {
	Part
	ID        uint64
	Deletions string
}

func lanceOptions(locator discover.Locator) []lanceio.Option {
	if locator.Bucket == nil {
		return nil
	}
	return []lanceio.Option{lanceio.WithBucket(locator.Bucket)}
}

// OpenTable reads the manifest of a version, a tag, or else the latest version.
func OpenTable(ctx context.Context, locator discover.Locator, uri string, version uint64, tag string) (*Table, error) {
	options := lanceOptions(locator)
	if version != 0 {
		options = append(options, lanceio.AtVersion(version))
	} else if tag != "" {
		options = append(options, lanceio.AtTag(tag))
	}
	opened, err := lanceio.Open(ctx, uri, options...)
	if err != nil {
		return nil, err
	}
	t := &Table{Dataset: opened, schema: opened.Schema(), byID: map[uint64]int{}, readAhead: readAheadFor(locator, uri)}
	// A table that has all its rows in a write-ahead log has no fragment whose scan would refuse it.
	if err := t.Check(ctx, []string{}); err != nil {
		return nil, err
	}
	for i, stored := range opened.Fragments() {
		part := Part{Span: Span{End: stored.PhysicalRows}, Rows: stored.PhysicalRows - stored.DeletedRows}
		for _, file := range stored.Files {
			part.Bytes += file.Size
		}
		t.fragments, t.byID[stored.ID] = append(t.fragments, TableFragment{part, stored.ID, stored.DeletionFile}), i
	}
	return t, nil
}

// Schema returns the same value each time, unlike the dataset's own method.
func (t *Table) Schema() *arrow.Schema { return t.schema }

// Fragments lists the fragments in order.
func (t *Table) Fragments() []TableFragment { return t.fragments }

// Fragment returns one fragment as a file.
func (t *Table) Fragment(id uint64) (File, error) {
	i, ok := t.byID[id]
	if !ok {
		return nil, failure.InputChanged.Errorf("version %d of %s has no fragment %d", t.Version(), t.URI(), id)
	}
	return lanceRows{t.schema, t.Scan, id, t.fragments[i].Part, t.readAhead}, nil
}

// Check refuses a column that cannot be read, without reading anything.
func (t *Table) Check(ctx context.Context, columns []string) error {
	reader, err := t.Scan(ctx, lanceio.ScanOptions{Columns: columns, Fragments: []uint64{}})
	if err == nil {
		reader.Release()
	}
	return err
}

// LiveRows counts the rows that are not deleted in each of the spans, which cover a fragment.
func (t *Table) LiveRows(ctx context.Context, id uint64, spans []Span) ([]int64, error) {
	reader, err := t.Scan(ctx, lanceio.ScanOptions{Columns: []string{}, Fragments: []uint64{id}, RowAddress: true})
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	counts, i := make([]int64, len(spans)), 0
	for reader.Next() {
		for _, address := range reader.RecordBatch().Column(0).(*array.Uint64).Uint64Values() {
			for int64(uint32(address)) >= spans[i].End {
				i++
			}
			counts[i]++
		}
	}
	return counts, reader.Err()
}

// OpenLanceFile reads the metadata of a standalone data file.
func OpenLanceFile(ctx context.Context, locator discover.Locator, uri string, size int64) (File, error) {
	file, err := lanceio.OpenFile(ctx, uri, lanceOptions(locator)...)
	if err != nil {
		if store, key, openErr := locator.Object(ctx, uri); openErr == nil {
			if stored, openErr := store.Open(ctx, key, size); openErr == nil {
				defer stored.Close()
				err = blameGzip(stored, err)
			}
		}
		return nil, err
	}
	return lanceRows{file.Schema(), file.Scan, 0, Part{Span{End: file.NumRows()}, file.NumRows(), size}, readAheadFor(locator, uri)}, nil
}

// lanceRows is a fragment or a standalone file. It counts its spans in physical rows.
type lanceRows struct {
	schema    *arrow.Schema
	scan      func(context.Context, lanceio.ScanOptions) (array.RecordReader, error)
	fragment  uint64
	whole     Part
	readAhead int64
}

func (l lanceRows) Survey(context.Context, SurveyOptions) (Layout, error) {
	return Layout{Schema: l.schema, Parts: []Part{l.whole}, Divisible: true}, nil
}

func (l lanceRows) Read(ctx context.Context, request Request) (Batches, error) {
	if err := request.check(l.schema); err != nil {
		return nil, failure.BadInput.Wrap(err)
	}
	options := lanceio.ScanOptions{
		Columns: present(l.schema, request.Needed()), RowAddress: request.RowAddress != "", Allocator: request.Allocator,
		BatchRows: request.BatchRows, BatchBytes: Lower(lanceBatchBytes, request.BatchBytes), ReadAheadBytes: Lower(l.readAhead, request.ReadAheadBytes),
	}
	if request.Filter == nil {
		options.Limit = request.Limit
	}
	spans := request.Spans
	if spans == nil {
		spans = []Span{l.whole.Span}
	}
	for _, span := range spans {
		options.Ranges = append(options.Ranges, lanceio.RowRange{Fragment: l.fragment, Start: span.Start, End: span.End})
	}
	if request.Filter != nil && len(options.Ranges) == 1 && len(request.Needed()) > len(request.Filter.Fields) {
		var err error
		if options.Ranges, err = l.narrow(ctx, options, request); err != nil {
			return nil, err
		}
	}
	reader, err := l.scan(ctx, options)
	if err != nil {
		return nil, err
	}
	var batches Batches = recordReader{reader}
	if options.RowAddress {
		fields := reader.Schema().Fields()
		fields[len(fields)-1].Name = request.RowAddress
		batches = renamed{batches, arrow.NewSchema(fields, nil)}
	}
	return Filtered(batches, request), nil
}

type renamed struct {
	Batches
	schema *arrow.Schema
}

func (r renamed) Next() (arrow.RecordBatch, error) {
	batch, err := r.Batches.Next()
	if batch == nil {
		return nil, err
	}
	defer batch.Release()
	return array.NewRecordBatch(r.schema, batch.Columns(), batch.NumRows()), nil
}
