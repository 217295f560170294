package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Outlook is what can be known of a stage before the job runs.
type Outlook struct {
	Stage pipeline.Stage
	// Done is set when the job has committed the stage.
	Done *pipeline.StageResult
	// Input and Output are the columns that are read and stored. They are nil when they cannot be foreseen.
	Input, Output *arrow.Schema
	// Waits is set when an earlier stage has yet to write the source, so that there are no shards to show.
	Waits         bool
	Format        dataset.Format
	SourceVersion uint64
	Shards        []dataset.Shard
	Scan          dataset.Stats
	Warnings      []string

	draft *draft
}

// Survey checks every stage of a prepared pipeline, as running it would, and writes nothing.
func (e *Engine) Survey(ctx context.Context, p pipeline.Pipeline) ([]Outlook, error) {
	s, err := findStanding(ctx, protocol.OpenRequest{Pipeline: p}, false)
	if err != nil {
		return nil, err
	}
	s.done = s.skipped(ctx, p)
	return e.survey(ctx, p, s)
}

// surveyor walks the stages, carrying what the earlier ones will have written.
type surveyor struct {
	*Engine
	standing *standing
	pins     map[string]uint64
	// forecasts has an entry for each target that an unfinished stage writes. It is nil if that cannot be foreseen.
	forecasts map[string]*sink.Forecast
}

func (e *Engine) survey(ctx context.Context, p pipeline.Pipeline, s *standing) ([]Outlook, error) {
	walk := surveyor{e, s, map[string]uint64{}, map[string]*sink.Forecast{}}
	outlooks := make([]Outlook, len(p.Stages))
	for position, stage := range p.Stages {
		outlook := &outlooks[position]
		outlook.Stage, outlook.Done = stage, s.done[position]
		if outlook.Done != nil {
			if stage.Write.Format == pipeline.FormatLance {
				walk.pins[stage.Write.URI] = outlook.Done.Version
			}
		} else if err := walk.stage(ctx, position, outlook); err != nil {
			return nil, fmt.Errorf("stage %q: %w", stage.Name, err)
		}
	}
	return outlooks, nil
}

func (s surveyor) stage(ctx context.Context, position int, outlook *Outlook) error {
	stage := outlook.Stage
	if s.runtime != nil && (stage.TaskQueue == "" || slices.Contains(s.queues, stage.TaskQueue)) {
		for _, call := range definition.Maps(stage) {
			if err := s.runtime.Has(call.Transform); err != nil {
				return err
			}
		}
	}
	rows, err := s.source(ctx, position, outlook)
	if err != nil {
		return err
	}
	before, awaited := s.forecasts[stage.Write.URI]
	var after *sink.Forecast
	switch {
	case rows == nil || awaited && before == nil:
	case outlook.draft == nil || awaited:
		outlook.Output, after, err = sink.Foresee(ctx, stage.Write, rows, before)
	default:
		if err = outlook.draft.planSink(ctx); err == nil {
			outlook.Output, outlook.Warnings = outlook.draft.sink.Schema(), outlook.draft.Warnings
			after, err = outlook.draft.sink.Forecast(ctx)
		}
	}
	s.forecasts[stage.Write.URI] = after
	return err
}

// source fills in what the stage reads, and returns the schema after its steps, if that can be foreseen.
func (s surveyor) source(ctx context.Context, position int, outlook *Outlook) (*arrow.Schema, error) {
	read := outlook.Stage.Read
	for target := range s.forecasts {
		outlook.Waits = outlook.Waits || slices.ContainsFunc(read.URI, func(uri string) bool { return reaches(uri, target) })
	}
	if outlook.Waits {
		if forecast := s.forecasts[read.URI[0]]; forecast != nil && len(read.URI) == 1 && read.Version == "" && read.Schema == nil {
			return foreseeSource(outlook, forecast.Schema)
		}
		return nil, nil
	}

	request := protocol.PlanRequest{Position: position, Stage: outlook.Stage}
	if len(read.URI) == 1 {
		request.Pin = s.pins[read.URI[0]]
	}
	// A backfill without work to keep has no use for the version that another run committed, whose rows may be gone.
	earlier, err := s.lastPlan(ctx, s.standing.begun, outlook.Stage)
	if err != nil {
		return nil, err
	}
	request.Follow = earlier.header == nil && read.Version == ""
	d, err := draftSource(ctx, request, s.standing.begun, earlier)
	if err != nil {
		return nil, err
	}
	outlook.draft, outlook.Input, outlook.Format, outlook.SourceVersion = d, d.Source.Schema(), d.source.Format(), d.Source.Version()
	outlook.Shards, outlook.Scan, outlook.Warnings = d.shards, d.Scan, d.Warnings
	return d.rows, nil
}

// reaches reports whether a source, which may be a glob or a folder above the target, can take in what a stage writes there.
func reaches(uri, target string) bool {
	patterns, names := strings.Split(uri, "/"), strings.Split(target, "/")
	matches := func(pattern, name string) bool { return pattern == name || doublestar.MatchUnvalidated(pattern, name) }
	for i, pattern := range patterns[:min(len(patterns), len(names))] {
		if pattern == "**" {
			last := patterns[len(patterns)-1]
			return matches(last, names[len(names)-1]) || matches(last, "part-00000.lance")
		} else if !matches(pattern, names[i]) {
			return false
		}
	}
	return true
}

// foreseeSource checks a read block and its steps against a schema that does not exist yet.
func foreseeSource(outlook *Outlook, schema *arrow.Schema) (*arrow.Schema, error) {
	options, input, err := scanKnown(outlook.Stage, schema)
	if err == nil && !options.Filter.IsZero() {
		_, err = expr.BindFilter(options.Filter, schema)
	}
	if err != nil {
		return nil, err
	}
	outlook.Format, outlook.Input = dataset.Lance, input
	program, err := compile(outlook.Stage, input)
	if err != nil {
		return nil, err
	}
	return program.Schema(), nil
}
