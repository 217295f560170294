package flow

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/pipeline"
)

// This file serves a source in which each file is a row.

// usedColumns returns the columns to read, without the files' content if no step needs it, and the input of the steps.
func usedColumns(ctx context.Context, stage pipeline.Stage, source *dataset.Dataset, options dataset.ScanOptions, shape Shape) ([]string, *arrow.Schema, error) {
	scanner, err := source.Scanner(options)
	if err != nil {
		return nil, nil, err
	}
	input, err := scanner.Schema(ctx)
	if err != nil {
		return nil, nil, err
	}
	program, err := compile(stage, input, shape)
	if err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(arrowx.FieldNames(input), func(name string) bool {
		return name == sourceformat.ContentColumn && !slices.Contains(program.Columns(), name)
	}), input, nil
}

// checkTargetIsApart keeps a stage from taking what it wrote for new input on its next run.
func checkTargetIsApart(stage pipeline.Stage) error {
	target, readsHidden := stage.Write.URI, stage.Read.IgnoreHidden != nil && !*stage.Read.IgnoreHidden
	isSkipped := func(name string) bool {
		return strings.HasSuffix(name, ".lance") || !readsHidden && strings.IndexAny(name, "._") == 0
	}
	for _, uri := range stage.Read.URI {
		if stage.Read.Format != sourceformat.Files || strings.HasPrefix(uri, target+"/") || !Reaches(uri, target, stage.Write.Format) {
			continue
		}
		below, spelled := strings.Split(target, "/"), strings.Split(uri, "/")
		for len(below) > 0 && len(spelled) > 0 && below[0] == spelled[0] {
			below, spelled = below[1:], spelled[1:]
		}
		if !slices.ContainsFunc(below, isSkipped) {
			return failure.Invalid.Errorf("%s lies within %s, so the next run would read its files: move it, or end its name in .lance", target, uri)
		}
	}
	return nil
}

func (d *Draft) warnOfRepeatedContent() {
	isChunked := slices.ContainsFunc(d.Stage.Steps, func(step pipeline.Step) bool { return step.Chunk != nil })
	content, isStored := d.Rows.FieldsByName(sourceformat.ContentColumn)
	if d.Source.Format() == dataset.Files && isChunked && isStored && content[0].Type.ID() == arrow.LARGE_BINARY {
		d.Warnings = append(d.Warnings, "each chunk stores its whole file in the column content; leave that out with a drop or a select")
	}
}
