// Package scan reads the live rows of a Lance dataset's version as a stream of batches.
package scan

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// The computed columns.
const (
	RowIDColumn      = "_rowid"
	RowAddressColumn = "_rowaddr"
)

const (
	defaultBatchRows      = 8192
	defaultBatchBytes     = 16 << 20
	defaultReadAheadBytes = 64 << 20
)

// Range has the fields of lanceio.RowRange.
type Range struct {
	Fragment   uint64
	Start, End int64
}

// Options are those of lanceio.ScanOptions.
type Options struct {
	Columns           []string
	Fragments         []uint64
	Ranges            []Range
	Offset, Limit     int64
	RowAddress, RowID bool
	BatchRows         int
	BatchBytes        int64
	ReadAheadBytes    int64
	Allocator         memory.Allocator
	// KeepBlobs gives Blob V2 values in a form that a writer of the same dataset stores as they were.
	KeepBlobs bool
}

// Normalize checks the options and fills in their defaults.
func (o Options) Normalize() (Options, error) {
	if min(o.Offset, o.Limit, int64(o.BatchRows), o.BatchBytes, o.ReadAheadBytes) < 0 {
		return o, failure.Invalid.Errorf("a scan's offset, limit and sizes cannot be negative")
	}
	if o.Fragments != nil && o.Ranges != nil {
		return o, failure.Invalid.Errorf("a scan takes fragments or ranges, not both")
	}
	o.Limit = cmp.Or(o.Limit, math.MaxInt64)
	o.BatchRows = min(cmp.Or(o.BatchRows, defaultBatchRows), math.MaxInt32)
	o.BatchBytes = cmp.Or(o.BatchBytes, defaultBatchBytes)
	o.ReadAheadBytes = cmp.Or(o.ReadAheadBytes, defaultReadAheadBytes)
	o.Allocator = arrowx.OrDefault(o.Allocator)
	return o, nil
}

// Project returns the named columns in the order given, or all for nil. It refuses those that cannot be read.
func Project(all *schema.Schema, names []string) (*schema.Schema, error) {
	selected := &schema.Schema{Metadata: all.Metadata}
	if names == nil {
		selected.Fields = all.Fields
	}
	for i, name := range names {
		column := all.Column(name)
		if column == nil {
			return nil, failure.Invalid.Errorf("there is no column %q%s", name, arrowx.Suggest(name, all.Names()))
		}
		if slices.Contains(names[:i], name) {
			return nil, failure.Invalid.Errorf("column %q is selected twice", name)
		}
		selected.Fields = append(selected.Fields, column)
	}
	for _, column := range selected.Fields {
		if err := column.Check(); err != nil {
			return nil, err
		}
	}
	return selected, nil
}

// scan is what the readers of all fragments share.
type scan struct {
	Options
	table    *table.Table
	manifest *manifest.Manifest
	columns  []*schema.Field
	output   *arrow.Schema
}

// task is the part of a scan that lies in one fragment: of the live rows in ranges, it skips some and takes some.
type task struct {
	fragment   *tablepb.Fragment
	ranges     []fileread.Range
	skip, take int64
}

// New starts a scan.
func New(ctx context.Context, t *table.Table, m *manifest.Manifest, options Options) (array.RecordReader, error) {
	options, err := options.Normalize()
	if err != nil {
		return nil, err
	}
	selected, err := Project(m.Schema, options.Columns)
	if err != nil {
		return nil, err
	}
	var fields []arrow.Field
	for _, column := range selected.WithJSONText().Fields {
		fields = append(fields, blobcolumn.ScannedAs(column, options.KeepBlobs).Scanned())
	}
	if options.RowID {
		fields = append(fields, arrow.Field{Name: RowIDColumn, Type: arrow.PrimitiveTypes.Uint64, Nullable: true})
	}
	if options.RowAddress {
		fields = append(fields, arrow.Field{Name: RowAddressColumn, Type: arrow.PrimitiveTypes.Uint64, Nullable: true})
	}
	s := &scan{Options: options, table: t, manifest: m, columns: selected.Fields, output: arrow.NewSchema(fields, &selected.Metadata)}
	tasks, err := s.tasks()
	if err == nil {
		tasks, err = s.trim(ctx, tasks)
	}
	if err != nil {
		return nil, t.ExplainMissing(ctx, m, err)
	}
	return newReader(ctx, s, tasks), nil
}

func (s *scan) tasks() ([]task, error) {
	whole := func(f *tablepb.Fragment) task {
		return task{fragment: f, ranges: []fileread.Range{{End: int64(f.PhysicalRows)}}}
	}
	var tasks []task
	if s.Fragments == nil && s.Ranges == nil {
		for _, f := range s.manifest.Fragments {
			tasks = append(tasks, whole(f))
		}
		return tasks, nil
	}
	absent := func(id uint64) error {
		return failure.Invalid.Errorf("version %d of %s has no fragment %d", s.manifest.Version, s.table.URI, id)
	}
	for _, id := range s.Fragments {
		f := s.manifest.Fragment(id)
		if f == nil {
			return nil, absent(id)
		}
		tasks = append(tasks, whole(f))
	}
	for i, r := range s.Ranges {
		f := s.manifest.Fragment(r.Fragment)
		if f == nil {
			return nil, absent(r.Fragment)
		}
		if r.Start < 0 || r.End < r.Start || r.End > int64(f.PhysicalRows) {
			return nil, failure.Invalid.Errorf("rows %d to %d are not within the %d of fragment %d", r.Start, r.End, f.PhysicalRows, f.Id)
		}
		if i == 0 || s.Ranges[i-1].Fragment != r.Fragment || s.Ranges[i-1].End > r.Start {
			tasks = append(tasks, task{fragment: f})
		}
		last := &tasks[len(tasks)-1]
		last.ranges = append(last.ranges, fileread.Range{Start: r.Start, End: r.End})
	}
	return tasks, nil
}

// trim applies the offset and the limit, so that nothing is read of the fragments outside them.
func (s *scan) trim(ctx context.Context, tasks []task) ([]task, error) {
	skip, left := s.Offset, s.Limit
	var kept []task
	for _, t := range tasks {
		if left == 0 {
			break
		}
		if t.fragment.PhysicalRows == 0 && len(t.fragment.Files) > 0 && t.fragment.Files[0].Size == 0 {
			return nil, failure.Unsupported.Errorf("%s does not record the rows of fragment %d, as very early writers did not", s.table.URI, t.fragment.Id)
		}
		if skip == 0 && left == math.MaxInt64 {
			t.take = left
			kept = append(kept, t)
			continue
		}
		live, err := s.liveRows(ctx, t)
		if err != nil {
			return nil, err
		}
		t.skip = min(skip, live)
		t.take = min(left, live-t.skip)
		if skip, left = skip-t.skip, left-t.take; t.take > 0 {
			kept = append(kept, t)
		}
	}
	return kept, nil
}

func (s *scan) liveRows(ctx context.Context, t task) (int64, error) {
	if s.Ranges == nil {
		return manifest.LiveRows(t.fragment), nil
	}
	deleted, err := s.table.Deletions(ctx, s.manifest, t.fragment)
	if err != nil {
		return 0, err
	}
	return countLive(t.ranges, deleted), nil
}
