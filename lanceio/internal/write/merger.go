package write

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// The addresses that stand for no row of the dataset.
const (
	NewRow  = rowkey.NoRow
	SkipRow = rowkey.NoRow - 1
)

// windowBytes bounds the rows that wait to be compared. The more there are, the fewer pages are read twice.
const windowBytes = 64 << 20

// Merged has the fields of lanceio.Merged.
type Merged struct {
	Files              []File
	Inserted           int64
	Updated, Unchanged rowset.Set
}

// Merger writes rows whose matches in the read version are known. It holds a window of them, and streams the old rows past that.
type Merger struct {
	// inserts has the plan's columns, and updates all of the dataset's.
	inserts, updates *Writer
	read             *manifest.Manifest
	// kept are the columns that updated rows take from the dataset, and compared those that decide whether a row has changed.
	kept     []string
	compared [2][]*schema.Field
	// blobs are compared last, by their bytes.
	blobs []*schema.Field

	window      []arrow.RecordBatch
	matches     []match
	bytes       int64
	ids, births []uint64
	merged      Merged
}

// match is a row of a window, and the row of the dataset that it stands for.
type match struct {
	address uint64
	arrowx.Place
}

// NewMerger starts a merger of rows that are equal to their matches in the key's columns.
func (p *Plan) NewMerger(ctx context.Context, prefix string, key []string, options WriterOptions) (_ *Merger, err error) {
	if !p.updates {
		return nil, failure.Invalid.Errorf("only an %s plan can merge rows", Update)
	}
	m := &Merger{}
	if m.inserts, err = p.newWriter(ctx, prefix, p.schema, options); err != nil || p.ReadVersion == 0 {
		return m, err
	}
	if m.read, err = p.loadRead(ctx, m.inserts.table); err != nil {
		return nil, err
	}
	whole := &schema.Schema{Metadata: p.schema.Metadata}
	for _, column := range m.read.Schema.Fields {
		if slices.Contains(p.Dropped, column.ID) {
			continue
		}
		if whole.Fields = append(whole.Fields, column); p.schema.Column(column.Name) == nil {
			m.kept = append(m.kept, column.Name)
		}
	}
	_, added := p.splitColumns()
	whole.Fields = append(whole.Fields, added.Fields...)
	// Narrow columns come first, so that the wide ones are read only for rows that may still be equal.
	for _, column := range p.schema.Fields {
		switch _, isNarrow := column.Type.(arrow.FixedWidthDataType); {
		case slices.Contains(key, column.Name):
		case column.IsBlob() && column.ID < p.FirstNewField:
			m.blobs = append(m.blobs, column)
		case isNarrow:
			m.compared[0] = append(m.compared[0], column)
		default:
			m.compared[1] = append(m.compared[1], column)
		}
	}
	m.updates, err = p.newWriter(ctx, prefix+"-updated", whole, options)
	return m, err
}

// Write takes a batch, and for each of its rows the address of its match, [NewRow] or [SkipRow].
func (m *Merger) Write(batch arrow.RecordBatch, addresses []uint64) error {
	if int64(len(addresses)) != batch.NumRows() {
		return failure.Invalid.Errorf("there are %d addresses for %d rows", len(addresses), batch.NumRows())
	}
	var inserted, matched []int32
	for row, address := range addresses {
		if address == NewRow {
			inserted = append(inserted, int32(row))
		} else if address != SkipRow {
			m.matches = append(m.matches, match{address, arrowx.Place{Batch: int32(len(m.window)), Row: int32(len(matched))}})
			matched = append(matched, int32(row))
		}
	}
	if m.merged.Inserted += int64(len(inserted)); len(inserted) > 0 {
		rows, err := m.take(batch, inserted)
		if err != nil {
			return err
		}
		defer rows.Release()
		if err := m.inserts.Write(rows); err != nil {
			return err
		}
	}
	if len(matched) == 0 {
		return nil
	} else if m.read == nil {
		return failure.Invalid.Errorf("%s has no rows to match", m.inserts.plan.URI)
	}
	rows, err := m.take(batch, matched)
	if err != nil {
		return err
	}
	m.window, m.bytes = append(m.window, rows), m.bytes+arrowx.Bytes(rows)+32*rows.NumRows()
	if m.bytes >= min(windowBytes, cmp.Or(m.inserts.options.MaxBufferedBytes/2, windowBytes)) {
		return m.flush()
	}
	return nil
}

func (m *Merger) take(batch arrow.RecordBatch, rows []int32) (arrow.RecordBatch, error) {
	if int64(len(rows)) == batch.NumRows() {
		batch.Retain()
		return batch, nil
	}
	return arrowx.TakeBatch(m.inserts.options.Allocator, batch, rows)
}

// flush writes those of the window's rows that differ from their matches, in the order of those.
func (m *Merger) flush() error {
	defer m.clearWindow()
	byAddress := func(a, b match) int { return cmp.Compare(a.address, b.address) }
	equal := m.matches
	slices.SortFunc(equal, byAddress)
	var changed []match
	for _, columns := range m.compared {
		same, different, err := m.compare(equal, columns)
		if err != nil {
			return err
		}
		equal, changed = same, append(changed, different...)
	}
	for _, column := range m.blobs {
		same, different, err := m.compareBlobs(equal, column)
		if err != nil {
			return err
		}
		equal, changed = same, append(changed, different...)
	}
	for _, match := range equal {
		m.merged.Unchanged.Add(match.address)
	}
	slices.SortFunc(changed, byAddress)
	for _, match := range changed {
		m.merged.Updated.Add(match.address)
	}
	if err := m.noteLineage(changed); err != nil {
		return err
	}
	return m.eachOld(changed, m.kept, func(old arrow.RecordBatch, matches []match) error {
		return m.withGiven(m.window, old, matches, func(given, old arrow.RecordBatch, _ []match) error {
			whole := arrowx.Beside(given, old)
			defer whole.Release()
			return m.updates.Write(whole)
		})
	})
}

func (m *Merger) clearWindow() {
	for _, rows := range m.window {
		rows.Release()
	}
	m.window, m.matches, m.bytes = nil, nil, 0
}

// withGiven hands on the window's rows for some old ones, in several parts if their dictionaries do not fit into one.
func (m *Merger) withGiven(window []arrow.RecordBatch, old arrow.RecordBatch, matches []match, use func(given, old arrow.RecordBatch, matches []match) error) error {
	places := make([]arrowx.Place, len(matches))
	for i, match := range matches {
		places[i] = match.Place
	}
	given, err := arrowx.TakeAcross(m.updates.options.Allocator, window, places)
	if err == nil {
		defer given.Release()
		return use(given, old, matches)
	} else if !errors.Is(err, arrowx.ErrOverflow) || len(matches) == 1 {
		return err
	}
	half := len(matches) / 2
	first, second := old.NewSlice(0, int64(half)), old.NewSlice(int64(half), old.NumRows())
	defer first.Release()
	defer second.Release()
	if err := m.withGiven(window, first, matches[:half], use); err != nil {
		return err
	}
	return m.withGiven(window, second, matches[half:], use)
}

func (m *Merger) compare(matches []match, columns []*schema.Field) (same, different []match, err error) {
	if len(columns) == 0 || len(matches) == 0 {
		return matches, nil, nil
	} else if slices.ContainsFunc(columns, (*schema.Field).HasBlob) { // a new column, or one with blobs inside it
		return nil, matches, nil
	}
	compared := &schema.Schema{Fields: columns}
	conformer, mem := NewConformer(compared), m.updates.options.Allocator
	window := make([]arrow.RecordBatch, len(m.window))
	for i, rows := range m.window {
		window[i] = arrowx.Project(rows, compared.Names())
		defer window[i].Release()
	}
	existing := slices.DeleteFunc(compared.Names(), func(name string) bool { return compared.Column(name).ID >= m.updates.plan.FirstNewField })
	divide := func(given, old arrow.RecordBatch, matches []match) error {
		ours, err := conformer.Conform(mem, given)
		if err != nil {
			return err
		}
		defer ours.Release()
		theirs, err := conformer.Conform(mem, old)
		if err != nil {
			return err
		}
		defer theirs.Release()
		isEqual := rowkey.Equal(ours.Columns(), theirs.Columns())
		for i, match := range matches {
			if isEqual(i, i) {
				same = append(same, match)
			} else {
				different = append(different, match)
			}
		}
		return nil
	}
	err = m.eachOld(matches, existing, func(old arrow.RecordBatch, matches []match) error { return m.withGiven(window, old, matches, divide) })
	return same, different, err
}

// eachOld streams columns of the matches' rows in the dataset. The matches are in order.
func (m *Merger) eachOld(matches []match, columns []string, use func(old arrow.RecordBatch, matches []match) error) error {
	if len(matches) == 0 {
		return nil
	}
	w := m.updates
	options := scan.Options{Columns: append([]string{}, columns...), BatchRows: 1 << 16}
	for i, match := range matches {
		if offset := int64(uint32(match.address)); i > 0 && match.address == matches[i-1].address+1 {
			options.Ranges[len(options.Ranges)-1].End++
		} else {
			options.Ranges = append(options.Ranges, scan.Range{Fragment: match.address >> 32, Start: offset, End: offset + 1})
		}
	}
	err := w.eachStored(m.read, options, func(batch arrow.RecordBatch) error {
		some := matches[:batch.NumRows()]
		matches = matches[batch.NumRows():]
		return use(batch, some)
	})
	if err == nil && len(matches) > 0 {
		return failure.Invalid.Errorf("%d of the addresses are of rows that version %d of %s has deleted", len(matches), m.read.Version, w.plan.URI)
	}
	return err
}

// noteLineage keeps the stable id and the first version of rows that are about to be written.
func (m *Merger) noteLineage(matches []match) error {
	for len(matches) > 0 && m.read.HasStableRowIDs() {
		f := m.read.Fragment(matches[0].address >> 32)
		if f == nil {
			return nil // which the scan reports
		}
		var offsets []uint64
		for ; len(matches) > 0 && matches[0].address>>32 == f.Id; matches = matches[1:] {
			offsets = append(offsets, uint64(uint32(matches[0].address)))
		}
		ids, err := m.updates.table.RowIDs(m.updates.ctx, f)
		if err != nil {
			return err
		}
		first := len(m.ids)
		m.ids, m.births = append(m.ids, offsets...), append(m.births, offsets...)
		ids.Lookup(m.ids[first:])
		if err := m.updates.table.LookUpCreation(m.updates.ctx, f, m.births[first:]); err != nil {
			return err
		}
	}
	return nil
}

// Close finishes the files: those of updated rows, and then those of new ones. If it fails, it aborts.
func (m *Merger) Close() (_ Merged, err error) {
	var updated, inserted []File
	if err = m.flush(); err == nil && m.updates != nil {
		updated, err = m.updates.Close()
	}
	if err == nil {
		inserted, err = m.inserts.Close()
	}
	if err != nil {
		m.Abort()
		m.inserts.plan.Remove(m.inserts.ctx, updated)
		return Merged{}, err
	}
	for i := 0; i < len(updated) && m.ids != nil; i++ {
		rows := updated[i].Rows
		updated[i].RowIDs, updated[i].CreatedAt = manifest.EncodeRowIDs(m.ids[:rows]), manifest.EncodeVersions(m.births[:rows])
		m.ids, m.births = m.ids[rows:], m.births[rows:]
	}
	m.merged.Files = slices.Concat(updated, inserted)
	return m.merged, nil
}

// Abort removes the merger's files as far as it can. It does nothing after a successful Close.
func (m *Merger) Abort() {
	m.clearWindow()
	m.inserts.Abort()
	if m.updates != nil {
		m.updates.Abort()
	}
}
