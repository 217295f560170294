package textfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// csvFile is always one part: a quoted cell may hold line ends, so no later offset is known to start a row.
type csvFile struct{ in format.Input }

// OpenCSV reads nothing yet.
func OpenCSV(in format.Input) (format.File, error) { return csvFile{in}, nil }

func (f csvFile) Survey(_ context.Context, options format.SurveyOptions) (format.Layout, error) {
	r, err := openRecords(f.in, options.SampleBytes)
	if err != nil {
		return format.Layout{}, err
	}
	defer r.source.close()
	r.keepsEmptyEnd = options.Infer == nil
	samples := make([]*columnSample, r.width)
	for i := range samples {
		samples[i] = &columnSample{dataType: arrow.Null, decimal: r.decimalMark()}
	}
	var rows int64
	for ; (options.Infer != nil || options.EstimateRows) && (rows == 0 || r.reader.InputOffset() < options.SampleBytes); rows++ {
		cells, err := r.next()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a failed read
			break
		} else if err != nil {
			return format.Layout{}, err
		}
		for i, sample := range samples {
			sample.observe(cells[i])
		}
	}
	layout := format.Layout{Parts: wholeFile(f.in), EstimatedRows: r.source.estimateRows(f.in, rows, r.reader.InputOffset())}
	layout.Schema, err = r.schema(samples, options.Infer)
	return layout, err
}

func (r *records) decimalMark() decimalMark { return decimalMark{isEnabled: r.reader.Comma == ';'} }

func (r *records) schema(samples []*columnSample, infer func(string) bool) (*arrow.Schema, error) {
	var fields []arrow.Field
	for i, sample := range samples {
		name := r.header[i]
		if name == "" {
			continue
		}
		fields = append(fields, arrow.Field{Name: name, Type: sample.result(), Nullable: true})
		if err := sample.check(); err != nil && infer != nil && infer(name) {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
	}
	if infer != nil && looksLikeData(fields) {
		return nil, fmt.Errorf("line %d looks like data, not column names: add a header, or declare a schema with these names", r.headerLine)
	}
	return arrow.NewSchema(fields, nil), nil
}

func (f csvFile) Read(_ context.Context, request format.Request) (format.Batches, error) {
	r, err := openRecords(f.in, bufferBytes(request))
	if err != nil {
		return nil, err
	}
	fields, positions, err := r.match(request)
	if err != nil {
		r.source.close()
		return nil, fmt.Errorf("line %d: %w", r.headerLine, err)
	}
	builder := array.NewRecordBuilder(request.Allocator, arrow.NewSchema(fields, nil))
	rows := &csvRows{records: r, positions: positions}
	r.keepsEmptyEnd = request.Declared
	for i, field := range fields {
		rows.columns = append(rows.columns, cellAppender(field, builder.Field(i), r.decimalMark(), request.Declared))
	}
	return newBatches(rows, builder, request), nil
}

// match finds the needed fields in the header.
func (r *records) match(request format.Request) (fields []arrow.Field, positions []int, err error) {
	if r.header != nil && request.Declared && !slices.ContainsFunc(r.header, request.IsKnown) {
		return nil, nil, fmt.Errorf("the header, %s, names no column of the declared schema: the file must begin with its column names",
			literal.Quote(strings.Join(r.header, string(r.reader.Comma))))
	}
	for _, name := range r.header {
		if name != "" {
			if err := request.CheckExtra("column", name); err != nil {
				return nil, nil, err
			}
		}
	}
	for _, field := range request.Needed() {
		if i := slices.Index(r.header, field.Name); i >= 0 && field.Name != "" {
			if slices.Contains(r.header[i+1:], field.Name) {
				return nil, nil, format.Duplicate(field.Name)
			}
			fields, positions = append(fields, field), append(positions, i)
		}
	}
	return fields, positions, nil
}

type csvRows struct {
	*records
	columns   []func(cell string) error
	positions []int
}

func (r *csvRows) appendRows() (rows, textBytes int, err error) {
	start := r.reader.InputOffset()
	cells, err := r.next()
	if err != nil {
		return 0, 0, err
	}
	for i, position := range r.positions {
		if err := r.columns[i](cells[position]); err != nil {
			return 0, 0, r.errorAt(position, err)
		}
	}
	return 1, int(r.reader.InputOffset() - start), nil
}

func (r *csvRows) close() { r.source.close() }

func cellAppender(field arrow.Field, builder array.Builder, decimal decimalMark, declared bool) func(string) error {
	add := literal.NewAppender(builder)
	if literal.IsText(field.Type) {
		return func(cell string) error {
			if !add(cell) {
				return misfit(field.Name, literal.Misfit(cell, field.Type), declared)
			}
			return nil
		}
	}
	id, d := field.Type.ID(), newDecoder(field.Name, field, builder, declared)
	isNumber := arrow.IsInteger(id) || arrow.IsFloating(id) || arrow.IsDecimal(id)
	decimal.isEnabled = decimal.isEnabled && isNumber && !arrow.IsInteger(id)
	var s scanner
	return func(cell string) error {
		if cell = strings.TrimSpace(cell); isNull(cell) {
			return d.appendNull()
		}
		if add == nil {
			return decodeCell(d, &s, cell)
		}
		value, ok := decimal.normalize(cell)
		if !ok {
			return fmt.Errorf("%q: %s has another decimal mark than the rows before it: save the file without thousands separators", field.Name, literal.Quote(cell))
		}
		// Among inferred numbers, 007 shows that the column is really text. And 1.000 may be a thousand.
		isDoubtful := isNumber && !declared && literal.IsCode(value) || arrow.IsInteger(id) && strings.HasSuffix(value, ".000")
		if isDoubtful || !add(value) {
			return misfit(field.Name, literal.Misfit(cell, field.Type), declared)
		}
		return nil
	}
}

// decodeCell reads a list, struct or map, which a cell holds as JSON.
func decodeCell(d *decoder, s *scanner, cell string) error {
	*s = scanner{text: cell}
	err := d.decode(s)
	if err == nil && !s.atEnd() {
		err = errors.New("more text follows the JSON value")
	}
	if err != nil {
		return fmt.Errorf("column %q: %w", d.path, err)
	}
	return nil
}
