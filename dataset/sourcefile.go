package dataset

import (
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/hive"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// SourceFileColumn holds the URI of each row's file. A Lance dataset has it only if it stores it.
const SourceFileColumn = sourceformat.FileColumn

// SourceFile says when a scan of files adds [SourceFileColumn].
type SourceFile int

// Unless it is forced, files that store a column of that name give their own values.
const (
	// SourceFileIfNamed offers it to the columns and the filter.
	SourceFileIfNamed SourceFile = iota
	// SourceFileAdded returns it beside the other columns.
	SourceFileAdded
	// SourceFileForced is SourceFileAdded, in place of a stored column.
	SourceFileForced
)

// query checks the scanner's selection against the files' columns and, if it is wanted, the name of the file.
func (s *Scanner) query(schema *arrow.Schema) (*query, error) {
	selected, use := s.selection(), s.options.SourceFile
	isNamed := slices.Contains(append(selected.filterColumns(), selected.Columns...), SourceFileColumn)
	isWanted := use == SourceFileForced || !schema.HasField(SourceFileColumn) && (isNamed || use == SourceFileAdded)
	if selected.NamesFile = isWanted && s.dataset.origin.table == nil; selected.NamesFile {
		selected.HidesFile = use == SourceFileIfNamed && selected.Columns == nil
		fields := append(withoutSourceFile(schema).Fields(), arrow.Field{Name: SourceFileColumn, Type: arrow.BinaryTypes.String, Nullable: true})
		schema = arrow.NewSchema(fields, new(schema.Metadata()))
	}
	return newQuery(selected, schema)
}

func withoutSourceFile(schema *arrow.Schema) *arrow.Schema {
	fields := slices.DeleteFunc(schema.Fields(), func(f arrow.Field) bool { return f.Name == SourceFileColumn })
	return arrow.NewSchema(fields, new(schema.Metadata()))
}

// constantsOf returns the columns that come from a file's path.
func (s selection) constantsOf(in input) hive.Values {
	if !s.NamesFile {
		return in.Partition
	}
	values := hive.Values{}
	maps.Copy(values, in.Partition)
	values[SourceFileColumn] = &in.URI
	return values
}

// NamesFiles reports whether [SourceFileColumn] comes from the files' paths.
func (s *Source) NamesFiles() bool { return s.query.NamesFile }

// Columns returns all the columns that the source's files have, selected or not.
func (s *Source) Columns() *arrow.Schema {
	if s.query.NamesFile {
		return withoutSourceFile(s.query.schema)
	}
	return s.query.schema
}
