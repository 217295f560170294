package dataset

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/textfile"
	"github.com/lanceflow/lanceflow/dataset/internal/webdataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// Format is a kind of source.
type Format string

// The formats. JSON Lines, CSV and tars may be compressed with gzip or zstd.
const (
	Parquet Format = "parquet"
	IPC     Format = "ipc" // Arrow's file and stream formats
	JSONL   Format = "jsonl"
	CSV     Format = "csv"
	Lance   Format = "lance" // a dataset, or standalone files
	// Files gives a row for each file, with the columns path, size, modified and content.
	Files Format = "files"
	// WebDataset gives a row for each sample of a tar, with its __key__ and a column for each field.
	WebDataset Format = "webdataset"
)

// decoder is the code behind an entry of package sourceformat.
type decoder struct {
	open func(format.Input) (format.File, error)
	// unify returns the type that holds a column of two files.
	unify func(a, b arrow.DataType) (arrow.DataType, bool)
	// untyped, if set, is the type of a column that is null in every sample. It must fit whatever comes later.
	untyped arrow.DataType
}

var decoders = map[Format]decoder{
	Parquet: {open: format.OpenParquet, unify: arrowx.UnifyChecked},
	IPC:     {open: format.OpenIPC, unify: arrowx.UnifyChecked},
	JSONL:   {open: textfile.OpenJSONL, unify: textfile.UnifyJSON},
	CSV:     {open: textfile.OpenCSV, unify: textfile.UnifyCSV, untyped: arrow.BinaryTypes.String},
	Lance:   {unify: arrowx.UnifyChecked}, // lanceio opens its own files
	Files:   {unify: arrowx.Unify},        // many are read at once, by readFiles

	WebDataset: {open: webdataset.Open, unify: arrowx.Unify},
}

func (f Format) traits() sourceformat.Format { return sourceformat.Named(string(f)) }
func (f Format) isKnown() bool               { return f.traits().Name != "" }
func (f Format) isText() bool                { return f.traits().IsText }
