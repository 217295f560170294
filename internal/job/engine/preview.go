package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// StagePreview is what can be known of a stage before the job runs.
type StagePreview struct {
	Stage pipeline.Stage
	// Done is set, in place of a draft, when the job has committed the stage.
	Done *pipeline.StageResult
	kind.Draft
}

// Preview checks every stage of a prepared pipeline, as running it would, and writes nothing.
func (e *Engine) Preview(ctx context.Context, p pipeline.Pipeline) ([]StagePreview, error) {
	s, err := e.findJob(ctx, protocol.OpenRequest{Pipeline: p}, recordedOnly)
	if err != nil {
		return nil, err
	}
	s.done = e.skippedResults(ctx, s, p)
	previews, err := e.preview(ctx, p, s)
	if err != nil {
		return nil, err
	}
	for position := range previews {
		if err := e.count(ctx, p, s, position, &previews[position]); err != nil {
			return nil, fmt.Errorf("stage %q: %w", p.Stages[position].Name, err)
		}
	}
	return previews, nil
}

// count tries a stage out. A refresh or a maintain stage that waits for an earlier stage is judged on the table as it is, if that can take it.
func (e *Engine) count(ctx context.Context, p pipeline.Pipeline, s *jobState, position int, of *StagePreview) (err error) {
	work := of.Work
	if work != nil && of.Preview.Changes != nil {
		return countChanges(ctx, work, of.Preview.Changes)
	}
	if mode := definition.KindOf(of.Stage.Write); of.Preview.Waits && (mode == definition.Refresh || mode == definition.Maintain) {
		request := protocol.PlanRequest{Job: protocol.JobRef{Name: p.Job()}, Position: position, Stage: of.Stage, Round: s.rounds[position]}
		if d, err := e.draft(ctx, kind.Request{PlanRequest: request}, s.started); err == nil {
			work, of.Preview.Warnings = d.Work, d.Preview.Warnings
		} else if failure.Conflict.Is(err) {
			of.Preview.Warnings = append(of.Preview.Warnings, err.Error())
		}
	}
	if inspector, ok := work.(kind.Inspector); ok {
		due, warnings, err := inspector.Inspect(ctx)
		of.Preview.Maintenance, of.Preview.Warnings = &due, append(of.Preview.Warnings, warnings...)
		return err
	}
	of.Preview.Refresh, err = estimate(ctx, work)
	return err
}

// preview walks the stages, carrying what the earlier ones will have written. If one fails, it returns those before it.
func (e *Engine) preview(ctx context.Context, p pipeline.Pipeline, s *jobState) ([]StagePreview, error) {
	previews, awaited := make([]StagePreview, len(p.Stages)), map[string]*kind.Forecast{}
	results := make([]pipeline.StageResult, len(p.Stages))
	for position, stage := range p.Stages {
		if previews[position] = (StagePreview{Stage: stage, Done: s.done[position]}); s.done[position] != nil {
			results[position] = *s.done[position]
			continue
		}
		request := protocol.PlanRequest{
			Job: protocol.JobRef{Name: p.Job()}, Position: position, Stage: stage, Round: s.rounds[position],
			Pin: definition.Pin(p.Stages, results[:position], stage),
		}
		d, err := e.draft(ctx, kind.Request{PlanRequest: request, Awaited: awaited}, s.started)
		if err != nil {
			return previews[:position], fmt.Errorf("stage %q: %w", stage.Name, err)
		}
		previews[position].Draft, awaited[stage.Write.URI] = *d, d.After
	}
	return previews, nil
}

func (e *Engine) checkTransforms(stage pipeline.Stage) error {
	if e.runtime != nil && (stage.TaskQueue == "" || slices.Contains(e.queues, stage.TaskQueue)) {
		for _, call := range definition.Maps(stage) {
			if err := e.runtime.Check(call); err != nil {
				return err
			}
		}
	}
	return nil
}
