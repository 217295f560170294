// Package sourceformat declares the formats that a stage can read. Package dataset gives each its decoder,
// so that workflow code can check a format's name without linking decoders or storage.
package sourceformat

import (
	"slices"
	"strings"
)

// Format is what discovery, planning and messages know of a format.
type Format struct {
	Name       string
	Extensions []string
	// WeakExtension is also used by what describes data, so it counts only where no other format is found.
	WeakExtension string
	// SpanUnit is what the ranges of a file count, if it can be divided.
	SpanUnit string
	// IsText says that types are inferred from a sample, values are parsed straight to the dataset's types,
	// and a file may be empty.
	IsText bool
	// EstimatesRows says that a plan estimates the rows of each file, even without a target for rows.
	EstimatesRows bool
}

// Lance is the one format that may be a dataset as well as files.
const Lance = "lance"

// Files is the format in which each file is a row, whatever it holds.
const Files = "files"

// ContentColumn holds a file's bytes in that format.
const ContentColumn = "content"

// WebDataset is tars of samples. Beside any other format, a tar is taken for a backup.
const WebDataset = "webdataset"

// FileColumn is the column that every source of files offers: the URI of each row's file.
const FileColumn = "_source_file"

var formats = []Format{
	{Name: "parquet", Extensions: []string{".parquet", ".parq", ".pq", ".pqt"}, SpanUnit: "row groups"},
	{Name: "ipc", Extensions: []string{".arrow", ".arrows", ".ipc", ".feather"}, SpanUnit: "batches"},
	{Name: "jsonl", Extensions: []string{".jsonl", ".ndjson", ".jsonlines", ".json"}, WeakExtension: ".json", SpanUnit: "bytes", IsText: true, EstimatesRows: true},
	{Name: "csv", Extensions: []string{".csv", ".tsv"}, IsText: true},
	{Name: Lance, Extensions: []string{".lance"}, SpanUnit: "rows"},
	{Name: Files},
	{Name: WebDataset, Extensions: []string{".tar", ".tgz"}},
}

// Named returns the zero Format for an unknown name.
func Named(name string) Format { return find(func(f Format) bool { return f.Name == name }) }

// OfExtension takes a lower-case extension with its dot, and returns the zero Format if none has it.
func OfExtension(extension string) Format {
	return find(func(f Format) bool { return slices.Contains(f.Extensions, extension) })
}

func find(matches func(Format) bool) Format {
	if i := slices.IndexFunc(formats, matches); i >= 0 {
		return formats[i]
	}
	return Format{}
}

// Names lists the formats.
func Names() (names []string) {
	for _, f := range formats {
		names = append(names, f.Name)
	}
	return names
}

// Choices spells the names for a message, as "a, b or c".
func Choices() string {
	names := Names()
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}
