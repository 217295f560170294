package flow

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// afterBlobs returns the schema that asks a writer for the blob columns of a write block.
func afterBlobs(write pipeline.Write, rows *arrow.Schema) (*arrow.Schema, error) {
	if rows == nil || len(write.Blobs) == 0 {
		return rows, nil
	}
	for _, name := range write.Blobs {
		if fields, found := rows.FieldsByName(name); !found {
			return nil, failure.Invalid.Errorf("blob column %q is not among the columns written%s", name, arrowx.Suggest(name, arrowx.FieldNames(rows)))
		} else if blobs.Form(fields[0].Type) == nil {
			return nil, failure.Invalid.Errorf("blob column %q is %s: use binary, a path as string, struct<path, offset, size> or struct<bytes, path>",
				name, arrowx.FormatType(fields[0].Type))
		}
	}
	return markBlobs(rows, write.Blobs), nil
}

func markBlobs(schema *arrow.Schema, names []string) *arrow.Schema {
	fields := schema.Fields()
	for i, field := range fields {
		if slices.Contains(names, field.Name) {
			fields[i] = blobs.Mark(field)
			// A null can also hide in a dictionary or a struct.
			fields[i].Nullable = field.Nullable || !arrow.IsBaseBinary(field.Type.ID())
		}
	}
	return arrow.NewSchema(fields, new(schema.Metadata()))
}

// StoredSchema returns a table's columns as a writer takes them, which for blobs is not as a scan gives them.
func StoredSchema(table *lanceio.Dataset) *arrow.Schema {
	fields, names := table.Schema().Fields(), table.BlobColumns()
	for i, field := range fields {
		if slices.Contains(names, field.Name) {
			fields[i] = blobs.Mark(field)
		}
	}
	return arrow.NewSchema(fields, new(table.Schema().Metadata()))
}

// scannedSchema is the inverse of [StoredSchema].
func scannedSchema(stored *arrow.Schema) *arrow.Schema {
	fields := stored.Fields()
	for i, field := range fields {
		if blobs.IsMarked(field) {
			fields[i] = arrow.Field{Name: field.Name, Type: blobs.ReferenceType, Nullable: field.Nullable}
		}
	}
	return arrow.NewSchema(fields, new(stored.Metadata()))
}

// Fits reports whether a stored column can take values of a type.
func Fits(given arrow.DataType, stored arrow.Field) bool {
	return arrowx.Castable(given, stored.Type) || blobs.IsMarked(stored) && blobs.StructForm(given) != nil
}

// checkBlobs refuses to store as blobs a column that the target has in another form.
func checkBlobs(write pipeline.Write, target *arrow.Schema) error {
	for i := 0; target != nil && i < target.NumFields(); i++ {
		if field := target.Field(i); slices.Contains(write.Blobs, field.Name) && !blobs.IsMarked(field) {
			return failure.Invalid.Errorf("write.blobs names %q, but %s has that as a plain column, and a column keeps its form: "+
				"take it out of write.blobs, or write a new column or table", field.Name, write.URI)
		}
	}
	return nil
}

// referenceWarnings names the source's blobs that would be stored as mere references, which its clean-up can break.
func (d *Draft) referenceWarnings(stored *arrow.Schema) (warnings []string) {
	if d.Dataset == nil || d.Rows == nil || stored == nil {
		return nil
	}
	write := d.Stage.Write
	for _, source := range d.Dataset.BlobColumns() {
		name := source
		for _, step := range d.Stage.Steps {
			name = cmp.Or(step.Rename[name], name)
		}
		fields, found := stored.FieldsByName(name)
		isAsset := write.Assets != nil && slices.Contains(write.Assets.Columns, name)
		if !found || isAsset || !d.Rows.HasField(name) || blobs.IsMarked(fields[0]) || !arrow.TypeEqual(fields[0].Type, blobs.ReferenceType) {
			continue
		}
		advice := fmt.Sprintf("add blobs: [%s] to write", name)
		if write.Format != pipeline.FormatLance {
			advice = fmt.Sprintf(`add the step with_columns: ["read_blob(%s) AS %[1]s"]`, name)
		}
		warnings = append(warnings, fmt.Sprintf("column %q is stored as references to the source's blobs, which its clean-up can remove; to copy the bytes, %s", name, advice))
	}
	return warnings
}

// pathWriter turns the text in blob columns into references to whole files, which Lance's writer streams.
type pathWriter struct {
	Writer
	columns []string
}

func (p *Plan) withBlobPaths(rows Writer) Writer {
	if len(p.Stage.Write.Blobs) == 0 {
		return rows
	}
	return pathWriter{rows, p.Stage.Write.Blobs}
}

func (w pathWriter) Write(batch arrow.RecordBatch) error {
	batch, err := arrowx.MapColumns(batch, func(i int, values arrow.Array) (arrow.Array, error) {
		if slices.Contains(w.columns, batch.ColumnName(i)) && blobs.IsText(values.DataType()) {
			return blobs.ToValueType(arrowx.Pool, values)
		}
		values.Retain()
		return values, nil
	})
	if err != nil {
		return err
	}
	defer batch.Release()
	return w.Writer.Write(batch)
}
