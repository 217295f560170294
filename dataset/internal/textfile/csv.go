package textfile

import (
	"context"
	"errors"
	"fmt"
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
	r, err := openRecords(f.in, min(options.SampleBytes, readBytes))
	if err != nil {
		return format.Layout{}, err
	}
	defer r.source.close()
	r.keepsEmptyEnd = options.Infer == nil
	layout, samples := format.Layout{Parts: wholeFile(f.in)}, r.newSamples(r.width, r.options.NullValues)
	var rows int64
	for ; (options.Infer != nil || options.EstimateRows) && (rows == 0 || r.offset < options.SampleBytes); rows++ {
		cells, err := r.next()
		if layout.IsWhole = isEnd(err); layout.IsWhole {
			break
		} else if err != nil {
			return format.Layout{}, err
		}
		for i := 0; cells != nil && i < r.width; i++ {
			samples[i].observe(cells[i], r.first)
		}
	}
	layout.EstimatedRows = r.source.estimateRows(f.in, rows, r.offset)
	return layout, r.describe(&layout, samples, options.Infer)
}

func (r *records) describe(layout *format.Layout, samples []*columnSample, infer func(string) format.Inference) error {
	var fields []arrow.Field
	layout.Tallies = map[string]format.Tally{}
	for i, sample := range samples {
		name := r.header[i]
		if name == "" {
			continue
		}
		fields = append(fields, arrow.Field{Name: name, Type: sample.result(), Nullable: true})
		if infer == nil || infer(name) != format.InferType {
			continue
		} else if err := sample.check(); err != nil {
			return fmt.Errorf("column %q: %w", name, err)
		}
		layout.Tallies[name] = sample.tally
	}
	if infer != nil && r.options.Header == nil && r.width > 0 && looksLikeData(r.header, samples) {
		return fmt.Errorf("line %d looks like data, not column names: set csv: {header: false} if it is data, and csv: {header: true} if not", r.headerLine)
	}
	layout.Schema = arrow.NewSchema(fields, nil)
	return nil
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
	rows := &csvRows{records: r, positions: positions, warner: newWarner(request, func() string { return fmt.Sprintf("line %d", r.first) })}
	r.keepsEmptyEnd = request.Declared
	for i, field := range fields {
		d := newDecoder(field.Name, field, builder.Field(i), request.BasisOf(field.Name))
		rows.decoders, rows.columns = append(rows.decoders, d), append(rows.columns, rows.cellAppender(d))
		rows.leastBytes += d.nullBytes
	}
	rows.warnOfHeader()
	return newBatches(rows, builder, request), nil
}

// match finds the needed fields in the header.
func (r *records) match(request format.Request) (fields []arrow.Field, positions []int, err error) {
	if r.header != nil && request.Declared && !slices.ContainsFunc(r.header, request.IsKnown) {
		return nil, nil, fmt.Errorf("the header, %s, names no column of the declared schema: "+
			"set csv: {header: false} if it is data, or csv: {skip_rows: N} for a title of N lines", literal.Quote(strings.Join(r.header, r.delimiter)))
	}
	positionOf := make(map[string]int, len(r.header))
	for i, name := range r.header {
		if name != "" {
			if err := request.CheckExtra("column", name); err != nil {
				return nil, nil, err
			}
			positionOf[name] = i
		}
	}
	for _, field := range request.Needed() {
		if i, found := positionOf[field.Name]; found {
			fields, positions = append(fields, field), append(positions, i)
		}
	}
	return fields, positions, nil
}

type csvRows struct {
	*records
	*warner
	decoders   []*decoder
	columns    []func(cell string) error
	positions  []int
	leastBytes int // of a row
}

func (r *csvRows) warnOfHeader() {
	if r.titleLines > 0 {
		r.warn("title", "this is taken for the header, and what precedes it for a title: csv: {skip_rows: %d} says so", r.titleLines)
	}
	for _, i := range r.positions {
		if r.written != nil && r.written[i] != "" && r.written[i] != r.header[i] {
			r.warn("repeated name", "more than one column is named %q, so a later one is read as %q", r.written[i], r.header[i])
		}
	}
}

func (r *csvRows) appendRows() (rows, size int, err error) {
	cells, err := r.next()
	if err != nil {
		return 0, 0, err
	}
	if len(r.lines) > 1 && r.delimiter == "\t" && r.options.Quote == "" {
		r.warn("quote", "a cell begins with a quote and so goes on to line %d, as one row: set csv: {quote: none} if quotes are just text in this file, "+
			`or csv: {quote: '"'} if not`, r.first+len(r.lines)-1)
	}
	for i, position := range r.positions {
		if cells == nil {
			err = r.decoders[i].appendNull()
		} else {
			err = r.columns[i](cells[position])
		}
		if err != nil {
			return 0, 0, r.errorAt(position, err)
		}
	}
	return 1, max(r.size, r.leastBytes), nil
}

func (r *csvRows) close() { r.source.close() }

func (r *csvRows) cellAppender(d *decoder) func(string) error {
	field, nulls, add := d.field, nullWords(r.options.NullValues), literal.NewAppender(d.builder)
	refuse := func(cell string) error { return misfit(field.Name, literal.Misfit(cell, field.Type), d.basis, true) }
	if literal.IsText(field.Type) {
		return func(cell string) error {
			if nulls != nil && slices.Contains(nulls, strings.TrimSpace(cell)) {
				return d.appendNull()
			} else if !add(cell) {
				return refuse(cell)
			}
			return nil
		}
	}
	id, decimal := field.Type.ID(), r.decimalMark()
	isNumber := arrow.IsInteger(id) || arrow.IsFloating(id) || arrow.IsDecimal(id)
	decimal.isEnabled = decimal.isEnabled && isNumber && !arrow.IsInteger(id)
	var s scanner
	return func(cell string) error {
		if cell = strings.TrimSpace(cell); nulls.has(cell) {
			return d.appendNull()
		}
		if add == nil {
			defer r.warnOfHalfPair(&s)
			return decodeCell(d, &s, cell)
		}
		value, ok := decimal.normalize(cell)
		if !ok {
			return fmt.Errorf("%q: %s has another decimal mark than the rows before it: save the file without thousands separators", field.Name, literal.Quote(cell))
		}
		// Among inferred numbers, 007 shows that the column is really text. And 1.000 may be a thousand.
		isCode := isNumber && d.basis != format.Declared && literal.IsCode(value)
		if isCode && !d.basis.IsFixed() || arrow.IsInteger(id) && strings.HasSuffix(value, ".000") || !add(value) {
			return refuse(cell)
		} else if isCode {
			r.warn("code "+field.Name, "%q is a number in the table, so %s loses its spelling", field.Name, literal.Quote(cell))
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
