package flow

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
)

// LacksNullStructs reports whether a file version cannot store a null struct.
func LacksNullStructs(fileVersion string) bool { return fileVersion == "2.0" }

// WithoutNullStructs makes every struct valid. What lay under a null one, which should be nulls, then shows.
func WithoutNullStructs(values arrow.Array) arrow.Array {
	data := withoutStructValidity(values.Data())
	defer data.Release()
	return array.MakeFromData(data)
}

func withoutStructValidity(data arrow.ArrayData) arrow.ArrayData {
	if len(data.Children()) == 0 {
		data.Retain()
		return data
	}
	var children []arrow.ArrayData
	for _, child := range data.Children() {
		child = withoutStructValidity(child)
		defer child.Release()
		children = append(children, child)
	}
	buffers, nulls := data.Buffers(), data.NullN()
	if data.DataType().ID() == arrow.STRUCT {
		buffers, nulls = []*memory.Buffer{nil}, 0
	}
	return array.NewData(data.DataType(), data.Len(), buffers, children, nulls, data.Offset())
}

// withoutNullStructsIn applies [WithoutNullStructs] to some columns.
func withoutNullStructsIn(batch arrow.RecordBatch, names []string) arrow.RecordBatch {
	result, _ := arrowx.BuildBatch(batch.Schema(), batch.NumRows(), func(i int) (arrow.Array, error) {
		if slices.Contains(names, batch.ColumnName(i)) {
			return WithoutNullStructs(batch.Column(i)), nil
		}
		batch.Column(i).Retain()
		return batch.Column(i), nil
	})
	return result
}

// withStorableFailures stores a failed row's null struct as a struct of nulls, in a file version that has no other.
func (p *Plan) withStorableFailures(rows Writer) Writer {
	if !LacksNullStructs(p.target.FileVersion) {
		return rows
	}
	parsed, _ := spec.Parse(p.Stage.Steps) // the pipeline has been checked
	if columns := spec.NulledColumns(parsed); len(columns) > 0 {
		return noNullStructsWriter{rows, columns}
	}
	return rows
}

type noNullStructsWriter struct {
	Writer
	columns []string
}

func (w noNullStructsWriter) Write(batch arrow.RecordBatch) error {
	storable := withoutNullStructsIn(batch, w.columns)
	defer storable.Release()
	return w.Writer.Write(storable)
}
