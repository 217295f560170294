// Package format gives every file format one interface, and implements it for the binary ones.
package format

import (
	"context"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr"
)

// Unknown stands for a count that only reading would give.
const Unknown = -1

// File is an opened file, or a fragment of a Lance dataset. Its errors need not name it.
type File interface {
	// Survey describes the file from its metadata, or from a sample if it is text.
	Survey(ctx context.Context, options SurveyOptions) (Layout, error)
	// Read streams those of the requested fields that the file has, in any order and in its own types.
	Read(ctx context.Context, request Request) (Batches, error)
}

// Statistics is a file whose parts are row groups, with bounds on their values.
type Statistics interface {
	Bounds(rowGroup int, path []string) (expr.Bounds, bool)
}

// Input is the bytes of a file.
type Input struct {
	io.ReaderAt
	Size     int64
	Name     string
	IsLocal  bool
	Declared *arrow.Schema // nil unless the user gave a schema
	// Earlier, if set, is the same state of the file as it was opened before, whose metadata need not be read again.
	Earlier File
	Text    Text
}

// Span is a half-open range in a format's own unit: row groups, record batches, rows or bytes.
type Span struct {
	Start int64 `json:"from"`
	End   int64 `json:"to"`
}

// Part is a span that can be read by itself.
type Part struct {
	Span
	Rows, Bytes int64
}

// SurveyOptions limits the work of a survey. Formats that store a schema give it regardless.
type SurveyOptions struct {
	Infer        func(column string) Inference // for a text file; nil for no schema
	SampleBytes  int64
	EstimateRows bool
}

// Layout is the result of a survey.
type Layout struct {
	Schema        *arrow.Schema
	Parts         []Part
	Divisible     bool  // the one part can be cut anywhere
	EstimatedRows int64 // of the whole file, if asked for and the parts do not say
	// IsWhole is set if the sample of a text file reached its end. Tallies are by column.
	IsWhole bool
	Tallies map[string]Tally
}

// Request says what to read.
type Request struct {
	Fields []arrow.Field // in the dataset's types, which text is parsed to
	Filter *Filter
	Spans  []Span // ascending; nil for the whole file

	IsKnown    func(column string) bool // whether the dataset's schema has it
	Exhaustive bool                     // all columns were asked for, so an unknown one would be lost
	Declared   bool                     // the schema is the user's, not inferred
	Bases      map[string]Basis         // of the types that were not simply found, unless Declared
	RowAddress string                   // if set, the name of a last column of Lance row addresses

	// Warn, if set, is told of values that were read in a way that may surprise. The topic is the same for all of a kind.
	Warn func(topic, message string)

	BatchRows int   // at most; 0 chooses
	Limit     int64 // no more rows than this will be used; 0 for all
	// Ceilings that lower the format's own choice; 0 for none.
	BatchBytes, ReadAheadBytes int64
	// OpenBytes, unless 0, is the most to hold of all columns' pages at once.
	OpenBytes int64
	Allocator memory.Allocator
}

// Filter selects rows. Eval gets at least those of Fields that the file has, and its caller releases the mask.
type Filter struct {
	Fields []arrow.Field
	Eval   func(arrow.RecordBatch) (*array.Boolean, error)
}

// Batches is a stream of record batches.
type Batches interface {
	// Next returns a batch that the caller releases, or nil at the end.
	Next() (arrow.RecordBatch, error)
	Close()
}
