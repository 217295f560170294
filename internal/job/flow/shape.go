package flow

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Shape says how what leaves a flow differs from what its steps and write.columns give. It is stored.
type Shape string

// The shapes.
const (
	// WithSourceFile ends each row with the name of its file, whatever the steps select.
	WithSourceFile Shape = "with_source_file"
	// withoutSourceFile leaves that name out, since only expressions asked for it.
	withoutSourceFile Shape = "without_source_file"
	// NoColumns leaves only the rows' addresses.
	NoColumns Shape = "no_columns"
)

// compile ends a stage's steps with the choice of the columns to store.
func compile(stage pipeline.Stage, input *arrow.Schema, shape Shape) (*steps.Program, error) {
	const file = dataset.SourceFileColumn
	list := slices.Clone(stage.Steps)
	for i, step := range list {
		if shape == WithSourceFile && len(step.Select) > 0 && !slices.Contains(step.Select, file) {
			list[i].Select = append(slices.Clip(step.Select), file)
		}
	}
	program, err := steps.Compile(list, input)
	if err != nil {
		return nil, err
	}
	stored, err := project(program.Schema(), stage.Write.Columns, "write.columns")
	if err != nil {
		return nil, err
	}
	columns := arrowx.FieldNames(stored)
	switch shape {
	case NoColumns:
		program.DropOutput()
		return program, nil
	case WithSourceFile, withoutSourceFile:
		if columns = slices.DeleteFunc(columns, func(name string) bool { return name == file }); shape == WithSourceFile {
			columns = append(columns, file)
		}
	default:
		if stage.Write.Columns == nil {
			return program, nil
		}
	}
	return steps.Compile(append(list, pipeline.Step{Select: columns}), input)
}

// sourceFileUse reports whether a stage takes the name of a row's file from its source, apart from in its read block,
// and whether it asks for a column of that name to be stored.
func sourceFileUse(stage pipeline.Stage) (reads, stores bool) {
	parsed, _ := spec.Parse(stage.Steps) // the pipeline has been checked
	use, written := spec.UseOf(parsed, dataset.SourceFileColumn), stage.Write.Columns
	if merge := stage.Write.Mode.Merge; merge != nil {
		written = slices.Concat(written, merge.Key)
	}
	isWritten := slices.Contains(written, dataset.SourceFileColumn)
	return use.Reads || isWritten && !use.Creates, isWritten || use.Selects || use.Creates || slices.Contains(stage.Read.Columns, dataset.SourceFileColumn)
}
