package steps

import (
	"cmp"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/builtin"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Check is [Runtime.Has] for a step. It also finds the mistakes that a built-in transform can see without the inputs' types.
func (rt *Runtime) Check(step *pipeline.Map) error {
	t, isBuiltIn := rt.transforms[step.Transform].(builtin.Transform)
	if !isBuiltIn {
		return rt.Has(step.Transform)
	}
	parsed, err := spec.Parse([]pipeline.Step{{Map: step}})
	if err != nil {
		return err
	}
	var inputs []arrow.Field
	for _, name := range spec.DeclaredInputs(step) {
		inputs = append(inputs, arrow.Field{Name: name, Type: arrow.Null})
	}
	if _, err := t.Bind(step, inputs, parsed[0].Call.Outputs); err != nil {
		return failure.Invalid.Errorf("transform %q: %w", step.Transform, err)
	}
	return nil
}

// tune returns a step with the defaults of its built-in transform, if it has one.
func (m *model) tune(o *op) *op {
	if m.bound == nil {
		return o
	}
	tuned, call := *o, *o.call
	call.BatchRows, call.Concurrency = cmp.Or(call.Declared.BatchSize, m.bound.BatchRows), cmp.Or(call.Declared.Concurrency, m.bound.Concurrency)
	tuned.call = &call
	return &tuned
}

// isBlank reports whether a row gets its outputs without reaching the model, and so says nothing of its health.
func (m *model) isBlank(input arrow.RecordBatch, row int) bool {
	return m.bound != nil && m.bound.IsBlank(input, row)
}
