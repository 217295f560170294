// Package inspect looks into any source, for the cat and inspect commands.
package inspect

import (
	"context"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Source names something to read.
type Source struct {
	URI string
	// Format is taken from the files' names if it is empty.
	Format string
	// Version is a Lance dataset's version number or tag, or empty for the latest.
	Version string
}

func (s Source) options() (dataset.Options, error) {
	options := dataset.Options{Format: dataset.Format(s.Format)}
	if number, err := strconv.ParseInt(s.Version, 10, 64); err != nil {
		options.Tag = s.Version
	} else if number < 1 {
		return options, failure.Invalid.Errorf("there is no version %d: versions count from 1", number)
	} else {
		options.Version = uint64(number)
	}
	return options, nil
}

// NoLimit as [Query.Limit] asks for all rows.
const NoLimit = -1

// Query picks rows and columns.
type Query struct {
	Columns []string // nil for all
	Filter  expr.Expr
	Limit   int64
}

// Rows streams a source's rows, with the columns of all its files. The caller releases the reader.
func Rows(ctx context.Context, source Source, query Query) (array.RecordReader, error) {
	opening, err := source.options()
	if err != nil {
		return nil, err
	}
	data, err := dataset.Open(ctx, []string{source.URI}, opening)
	if err != nil {
		return nil, err
	}
	options := dataset.ScanOptions{Columns: query.Columns, Filter: query.Filter, MaxRows: max(query.Limit, 0), Allocator: arrowx.Pool}
	if query.Limit > 0 && data.Version() == 0 && len(data.Fragments()) > 1 {
		if rows := peek(ctx, data, options); rows != nil {
			return rows, nil
		}
	}
	options.UnifySchemas, options.CheckGuesses = true, data.IsSmallText()
	scanner, err := data.Scanner(options)
	if err != nil {
		return nil, err
	}
	schema, err := scanner.Schema(ctx)
	if err != nil {
		return nil, err
	} else if query.Limit == 0 {
		return array.NewRecordReader(schema, nil)
	}
	return scanner.Reader(ctx), nil
}

// peek reads a few leading rows without opening every file to learn its columns. It returns nil
// if they are too large to hold, or if reading fails, as it does when a later file has other columns.
func peek(ctx context.Context, data *dataset.Dataset, options dataset.ScanOptions) array.RecordReader {
	const maxBytes = 64 << 20
	scanner, err := data.Scanner(options)
	if err != nil {
		return nil
	}
	reader := scanner.Reader(ctx)
	defer reader.Release()
	var batches []arrow.RecordBatch
	defer func() {
		for _, batch := range batches {
			batch.Release()
		}
	}()
	for size := int64(0); reader.Next(); {
		batch := reader.RecordBatch()
		if size += arrowx.Bytes(batch); size > maxBytes {
			return nil
		}
		batch.Retain()
		batches = append(batches, batch)
	}
	if reader.Err() != nil {
		return nil
	}
	rows, _ := array.NewRecordReader(reader.Schema(), batches) // nil if it fails
	if rows == nil {
		return nil
	}
	return peeked{rows, reader.Warnings()}
}

type peeked struct {
	array.RecordReader
	warnings []dataset.Warning
}

func (p peeked) Warnings() []dataset.Warning { return p.warnings }

// Warnings returns those of a reader from [Rows], so far.
func Warnings(rows array.RecordReader) (messages []string) {
	if reader, ok := rows.(interface{ Warnings() []dataset.Warning }); ok {
		for _, warning := range reader.Warnings() {
			messages = append(messages, warning.Message)
		}
	}
	return messages
}
