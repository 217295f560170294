// Package trial runs a pipeline's stages on their first rows, without Temporal and without writing to any target.
//
// It runs no kind of stage. It passes the rows through the steps, and leaves a small stand-in for the target in a temporary
// folder, which later stages read instead. All rows are held in memory, and are left to the collector.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// Options describes a trial.
type Options struct {
	// Rows is the most that each stage reads, and is above zero.
	Rows       int64
	Transforms transform.Registry
	// Log gets what transforms print.
	Log *slog.Logger
}

// Result is what one stage made of its first rows.
type Result struct {
	Stage    pipeline.Stage
	RowsRead int64
	// Rows came out, and are nil if there was no source. Under add_columns, the columns that the steps used come first.
	Rows arrow.RecordBatch
	// PerRow is the time in the steps for each row read. It leaves out WarmUp, that of the rows which started the transforms.
	PerRow, WarmUp time.Duration
	Warnings       []string
}

type trial struct {
	Options
	runtime  *steps.Runtime
	standIns *standIns
}

// Run tries the stages of a prepared pipeline in order, and shows each result as soon as it has it.
func Run(ctx context.Context, p pipeline.Pipeline, options Options, show func(Result) error) error {
	t := &trial{Options: options, runtime: steps.NewRuntime(options.Transforms, options.Log)}
	defer t.runtime.Close()
	for _, stage := range p.Stages {
		for _, call := range definition.Maps(stage) {
			if err := cmp.Or(t.runtime.Check(call), checkScript(call.Transform, t.Transforms[call.Transform])); err != nil {
				return fmt.Errorf("stage %q: %w", stage.Name, err)
			}
		}
	}
	dir, err := os.MkdirTemp("", "lanceflow-try-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	t.standIns = &standIns{dir: dir, latest: map[string]*standIn{}}
	for position, stage := range p.Stages {
		if stage.Maintain != nil { // it changes no row
			continue
		}
		s := &sample{trial: t, Result: Result{Stage: stage}}
		if err = s.run(ctx); err == nil {
			if err := show(s.Result); err != nil {
				return err
			}
			if slices.ContainsFunc(p.Stages[position+1:], func(later pipeline.Stage) bool { return reads(later, stage.Write) }) {
				err = s.leaveStandIn(ctx)
			}
		}
		if err != nil {
			return fmt.Errorf("stage %q: %w", stage.Name, t.standIns.explain(err))
		}
	}
	return nil
}

// sample is one stage's rows.
type sample struct {
	*trial
	Result
	draft *flow.Draft
	// input was read, and output would be written. Each ends with the rows' addresses if the stage works in place.
	input, output arrow.RecordBatch
	// files has the file of each row of the input, or "".
	files []string
}

// isInPlace reports whether the stage's output stands for rows of its target.
func (s *sample) isInPlace() bool {
	return s.Stage.Write.Mode.Kind == pipeline.ModeAddColumns || s.Stage.Write.Mode.Kind == pipeline.ModeDelete
}

func (s *sample) warn(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

func (s *sample) run(ctx context.Context) (err error) {
	if err := s.read(ctx); err != nil || s.input == nil {
		return err
	}
	s.RowsRead = s.input.NumRows()
	if err := s.transform(ctx); err != nil {
		return err
	}
	if s.Stage.Write.Assets != nil {
		if s.output, err = s.draft.MoveAssets(ctx, s.output, s.standIns.newPath("assets")); err != nil {
			return err
		}
	}
	if len(s.Stage.Write.Blobs) > 0 {
		if s.output, err = s.draft.MoveBlobs(ctx, s.output, s.standIns.newPath("blobs")); err != nil {
			return err
		}
	}
	switch s.Rows = s.output; s.Stage.Write.Mode.Kind {
	case pipeline.ModeDelete:
		s.Rows = withoutAddresses(s.output)
	case pipeline.ModeAddColumns:
		if omitted := s.RowsRead - s.output.NumRows(); omitted > 0 && s.Stage.Write.Mode.AddColumns == nil {
			s.warn("the steps omit %d of these rows, which fails a run; mode: {add_columns: {}} allows it", omitted)
		}
		var used arrow.RecordBatch
		if used, err = arrowx.TakeBatch(nil, withoutAddresses(s.input), placesIn(addressesOf(s.input), addressesOf(s.output))); err == nil {
			s.Rows = arrowx.Beside(without(used, s.output.Schema()), withoutAddresses(s.output))
		}
	case pipeline.ModeMerge:
		_, err = s.keys(s.output.Schema())
	}
	return err
}

// read leaves the input nil if there is no source.
func (s *sample) read(ctx context.Context) error {
	stage := s.Stage
	stage.Read.MaxRows = min(cmp.Or(stage.Read.MaxRows, s.Options.Rows), s.Options.Rows)
	source, err := s.open(ctx)
	if source == nil || err != nil {
		return err
	}
	var selection flow.Selection
	switch mode, isTable := stage.Write.Mode, source.Version() != 0; {
	case s.isInPlace() && !isTable:
		return failure.Invalid.Errorf("%s needs a Lance dataset, and %s is not one", mode.Kind, stage.Write.URI)
	case isTable && (mode.Sync != nil || mode.Merge != nil && mode.Merge.OnlyNewFiles):
		return failure.Invalid.Errorf("%s is a Lance dataset, and only a source of files can be followed file by file", stage.Read.URI[0])
	case mode.Sync != nil:
		selection.Shape = flow.WithSourceFile
	case definition.KindOf(stage.Write) == definition.Refresh:
		schema, err := source.Schema(ctx)
		if err != nil {
			return err
		}
		selection.Columns = slices.DeleteFunc(arrowx.FieldNames(schema), func(name string) bool {
			return strings.HasPrefix(name, definition.StatePrefix) || slices.Contains(stage.Write.Columns, name)
		})
	}
	request := kind.Request{PlanRequest: protocol.PlanRequest{Stage: stage}}
	if mode := stage.Write.Mode; mode.Sync != nil || mode.Merge != nil || mode.Kind == pipeline.ModeAppend && stage.Write.Format == pipeline.FormatLance {
		table, err := s.table(ctx)
		if err != nil {
			return err
		}
		selection.Types, selection.KeepsCastable = flow.TypesIn(request, table, nil), mode.Kind == pipeline.ModeAppend
		selection.AllowBlank = true
	}
	selection.CheckGuesses = true
	if s.draft, err = flow.Divide(ctx, request, source, selection); err != nil {
		return err
	}
	if s.Warnings = s.draft.Warnings; s.draft.Source == nil {
		s.warn("no files match %s", stage.Read.URI[0])
		return nil
	}
	var batches []arrow.RecordBatch
	for _, part := range s.draft.Parts {
		reader, err := s.draft.Source.Read(ctx, part, dataset.ReadOptions{RowAddress: s.isInPlace()})
		if err != nil {
			return err
		}
		if batches, err = appendAll(batches, notingFiles{reader, &s.files}); err != nil {
			return err
		}
		for _, warning := range reader.Warnings() {
			s.warn("%s", warning.Message)
		}
	}
	s.input, err = s.join(s.draft.Source.Schema(), batches)
	return err
}

// open returns nil if the source is a stand-in without rows.
func (s *sample) open(ctx context.Context) (*dataset.Dataset, error) {
	read := s.Stage.Read
	uris, isReplaced := s.standIns.redirect(read)
	if !isReplaced && s.Stage.Write.Mode.Sync != nil {
		return flow.ListFiles(ctx, read, nil)
	} else if !isReplaced || read.Version != "" {
		// A version that has yet to exist is taken for the one that an earlier stage commits.
		source, err := flow.OpenNamed(ctx, read)
		if isAbsent := errors.Is(err, lanceio.ErrNotFound) || failure.BadInput.Is(err); !isReplaced || !isAbsent {
			return source, err
		}
	}
	if len(uris) == 0 {
		s.warn("the earlier stages left no rows in %s, so this one was not tried; more rows may help", read.URI[0])
		return nil, nil
	}
	read.URI, read.Version = uris, ""
	return flow.OpenNamed(ctx, read)
}

// transform gives the steps one row at a time until each transform has started, so that loading a model is timed apart.
func (s *sample) transform(ctx context.Context) (err error) {
	var total steps.Report
	var batches []arrow.RecordBatch
	run := func(start, end int64) (time.Duration, error) {
		in, err := array.NewRecordReader(s.input.Schema(), []arrow.RecordBatch{s.input.NewSlice(start, end)})
		if err != nil {
			return 0, err
		}
		began, options := time.Now(), steps.RunOptions{RowIDs: s.isInPlace(), NoRepeats: s.isInPlace(), FirstRow: start}
		options.File, options.MixesFiles = func(row int) string { return s.files[int(start)+row] }, true
		report, err := s.runtime.Run(ctx, s.draft.Program(), in, options, func(batch arrow.RecordBatch) error {
			batch.Retain()
			batches = append(batches, batch)
			return nil
		})
		total = total.Plus(report)
		return time.Since(began), err
	}
	isIdle := func(m steps.MapReport) bool { return m.Accepted+m.Skipped+m.Failed == 0 }
	var next int64
	for isCold := s.draft.HasMap(); isCold && next < s.RowsRead/2; isCold = slices.ContainsFunc(total.Maps, isIdle) {
		spent, err := run(next, next+1)
		if err != nil {
			return err
		}
		s.WarmUp, next = s.WarmUp+spent, next+1
	}
	spent, err := run(next, s.RowsRead)
	if err = cmp.Or(err, total.Err(0)); err != nil {
		return err
	}
	s.PerRow = spent / time.Duration(max(s.RowsRead-next, 1))
	s.Warnings = append(s.Warnings, total.FirstErrors...)
	s.output, err = s.join(s.draft.Rows, batches)
	return err
}

// join returns batches as one. The schema is for when there are none, and lacks the addresses.
func (s *sample) join(schema *arrow.Schema, batches []arrow.RecordBatch) (arrow.RecordBatch, error) {
	if len(batches) > 0 {
		return arrowx.ConcatBatches(nil, batches)
	} else if s.isInPlace() {
		schema = arrow.NewSchema(append(schema.Fields(), arrow.Field{Name: transform.RowIDColumn, Type: arrow.PrimitiveTypes.Uint64}), nil)
	}
	return nullRows(schema, 0), nil
}
