package trial

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// This file works out what each mode would make of a stage's output.

func (s *sample) leaveStandIn(ctx context.Context) (err error) {
	rows := s.output
	switch mode := s.Stage.Write.Mode.Kind; {
	case mode == pipeline.ModeCreate || mode == pipeline.ModeOverwrite:
	case s.isInPlace() && rows == nil:
		return nil
	case s.isInPlace():
		rows, err = s.afterChange(ctx)
	default:
		var table *lanceio.Dataset
		if table, err = s.table(ctx); err != nil {
			return err
		} else if rows != nil && rows.NumRows() > 0 {
			rows, err = s.afterInsert(ctx, table)
		} else if table != nil || s.standIns.of(s.Stage.Write) != nil {
			return nil // later stages read the target as it was
		}
	}
	if err != nil {
		return err
	}
	return s.standIns.put(ctx, s.Stage.Write, rows)
}

// table opens the target's stand-in, or else the target. It returns nil if that is no table.
func (s *sample) table(ctx context.Context) (*lanceio.Dataset, error) {
	uri := s.Stage.Write.URI
	if standIn := s.standIns.of(s.Stage.Write); standIn != nil {
		uri = standIn.path
	}
	if uri == "" || s.Stage.Write.Format != pipeline.FormatLance {
		return nil, nil
	}
	table, err := lanceio.Open(ctx, uri)
	if errors.Is(err, lanceio.ErrNotFound) {
		return nil, nil
	}
	return table, err
}

// afterInsert returns the output with the table's other columns, and the rows of earlier stages that it does not replace.
func (s *sample) afterInsert(ctx context.Context, table *lanceio.Dataset) (_ arrow.RecordBatch, err error) {
	earlier := nullRows(s.output.Schema(), 0)
	if standIn := s.standIns.of(s.Stage.Write); standIn != nil && standIn.rows != nil {
		earlier = standIn.rows
	} else if table != nil {
		earlier = nullRows(table.Schema(), 0)
	}
	schema, rows := layOver(earlier.Schema(), s.output), s.output
	if earlier = fit(earlier, schema); s.Stage.Write.Mode.Merge != nil {
		if rows, earlier, err = s.merge(ctx, table, earlier); err != nil {
			return nil, err
		}
	}
	// They take turns, so that the first rows have some of each stage's.
	var places []int32
	for row, ours, theirs := int32(0), int32(rows.NumRows()), int32(earlier.NumRows()); row < max(ours, theirs); row++ {
		if row < theirs {
			places = append(places, row)
		}
		if row < ours {
			places = append(places, theirs+row)
		}
	}
	return pick(places, earlier, fit(rows, schema))
}

// keys hashes the keys of the output, in the types of a schema.
func (s *sample) keys(schema *arrow.Schema) ([]rowkey.Key, error) {
	for _, name := range s.Stage.Write.Mode.Merge.Key {
		if !s.output.Schema().HasField(name) {
			return nil, failure.Invalid.Errorf("the key column %q is not in the source%s", name, arrowx.Suggest(name, arrowx.FieldNames(s.output.Schema())))
		}
	}
	columns, _, err := rowkey.Columns(s.output, arrowx.Project(nullRows(schema, 0), s.Stage.Write.Mode.Merge.Key).Schema())
	if err != nil {
		return nil, err
	}
	return hashes(columns), nil
}

func hashes(columns arrow.RecordBatch) (keys []rowkey.Key) {
	for _, key := range rowkey.Of(columns.Columns(), int(columns.NumRows())) {
		keys = append(keys, key)
	}
	return keys
}

// merge returns the last row of each key, with its values in the table's other columns, and the earlier rows that stay.
func (s *sample) merge(ctx context.Context, table *lanceio.Dataset, earlier arrow.RecordBatch) (rows, remaining arrow.RecordBatch, err error) {
	options := s.Stage.Write.Mode.Merge
	keys, err := s.keys(earlier.Schema())
	if err != nil {
		return nil, nil, err
	}
	rows = s.output
	if table != nil && slices.ContainsFunc(table.Schema().Fields(), func(field arrow.Field) bool { return !rows.Schema().HasField(field.Name) }) {
		matches, err := lookUp(ctx, table, options.Key, keys)
		if err != nil {
			return nil, nil, err
		}
		rows = arrowx.Beside(rows, without(matches, rows.Schema()))
	}
	last, successors := placesIn(keys, keys), placesIn(keys, hashes(arrowx.Project(earlier, options.Key)))
	if rows, err = rowsWhere(rows, func(row int32) bool { return last[row] == row }); err != nil {
		return nil, nil, err
	}
	remaining, err = rowsWhere(earlier, func(row int32) bool { return !options.DeleteMissing && int(successors[row]) == len(keys) })
	return rows, remaining, err
}

// lookUp returns a table's row for each key, or nulls.
func lookUp(ctx context.Context, table *lanceio.Dataset, columns []string, keys []rowkey.Key) (arrow.RecordBatch, error) {
	isWanted := map[rowkey.Key]bool{}
	for _, key := range keys {
		isWanted[key] = true
	}
	reader, err := table.Scan(ctx, lanceio.ScanOptions{Columns: columns, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return nil, err
	}
	var found []rowkey.Key
	var addresses []uint64
	err = rowkey.EachBatch(reader, rowkey.Keyed(func(key rowkey.Key, address uint64) error {
		if isWanted[key] {
			isWanted[key], found, addresses = false, append(found, key), append(addresses, address)
		}
		return nil
	}))
	if err != nil {
		return nil, err
	}
	rows, err := scan(ctx, table, lanceio.ScanOptions{Ranges: rangesOf(addresses)})
	if err != nil {
		return nil, err
	}
	rows = withoutAddresses(rows)
	return pick(placesIn(found, keys), rows, nullRows(rows.Schema(), 1))
}

// afterChange returns the rows that the stage read, and then the table's first ones, for a later stage with another filter.
// Those of them that were not read would not be in a run either.
func (s *sample) afterChange(ctx context.Context) (arrow.RecordBatch, error) {
	table, err := lanceio.Open(ctx, s.draft.Source.TableURI(), lanceio.AtVersion(s.draft.Source.Version()))
	if err != nil {
		return nil, err
	}
	first, err := scan(ctx, table, lanceio.ScanOptions{Columns: []string{}, Limit: s.Options.Rows})
	if err != nil {
		return nil, err
	}
	addresses := slices.Clone(addressesOf(s.input))
	for i, place := range placesIn(addresses, addressesOf(first)) {
		if int64(place) == s.RowsRead {
			addresses = append(addresses, addressesOf(first)[i])
		}
	}
	rows, err := scan(ctx, table, lanceio.ScanOptions{Ranges: rangesOf(addresses)})
	if err != nil {
		return nil, err
	}
	rows, outputs := withoutAddresses(rows), placesIn(addressesOf(s.output), addresses)
	if s.Stage.Write.Mode.Kind == pipeline.ModeDelete {
		return rowsWhere(rows, func(row int32) bool { return int64(outputs[row]) == s.output.NumRows() })
	}
	return s.addColumns(rows, outputs)
}

// addColumns gives each row its place in the output, or else the fill. One that was not read keeps the values that it has.
func (s *sample) addColumns(rows arrow.RecordBatch, outputs []int32) (arrow.RecordBatch, error) {
	schema := layOver(rows.Schema(), withoutAddresses(s.output))
	old, computed := fit(rows, schema), fit(s.output, schema)
	return arrowx.BuildBatch(schema, rows.NumRows(), func(i int) (arrow.Array, error) {
		field := schema.Field(i)
		if !s.output.Schema().HasField(field.Name) {
			old.Column(i).Retain()
			return old.Column(i), nil
		}
		fill, err := s.fill(field)
		if err != nil {
			return nil, failure.Invalid.Errorf("the fill for column %q does not fit its type, %s: %w", field.Name, arrowx.FormatType(field.Type), err)
		}
		places := slices.Clone(outputs)
		for row := s.RowsRead; row < rows.NumRows() && rows.Schema().HasField(field.Name); row++ {
			places[row] = int32(computed.NumRows() + 1 + row)
		}
		all, err := arrowx.Concat(nil, []arrow.Array{computed.Column(i), fill, old.Column(i)})
		if err != nil {
			return nil, err
		}
		return arrowx.Take(nil, all, places)
	})
}

func (s *sample) fill(field arrow.Field) (arrow.Array, error) {
	var value any
	if options := s.Stage.Write.Mode.AddColumns; options != nil {
		value = options.Fill
	}
	if byColumn, ok := value.(map[string]any); ok {
		value = byColumn[field.Name]
	}
	if value == nil {
		return arrowx.Nulls(nil, field.Type, 1), nil
	}
	return literal.FromJSON(field.Type, value)
}
