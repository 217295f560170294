// Package steps compiles a stage's steps against a schema, and runs them over a shard's rows.
package steps

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

const (
	defaultBatchRows = 1024
	defaultTimeout   = 10 * time.Minute
	maxBatchRows     = 1 << 30
	maxConcurrency   = 4096
)

// Check finds the mistakes in steps that show without a schema.
func Check(steps []pipeline.Step) error {
	_, err := parseSteps(steps)
	return err
}

// parsedStep is a step whose text has been parsed.
type parsedStep struct {
	pipeline.Step
	label       string // starts its errors
	filter      expr.Expr
	assignments []assignment
	call        *mapCall
}

type assignment struct {
	name  string
	value expr.Expr
}

// mapCall is a map step's settings, with defaults filled in.
type mapCall struct {
	transform, version, params string
	outputs                    *arrow.Schema
	batchRows                  int
	batchBytes                 int64 // at which a batch is sent although it has fewer rows
	concurrency                int
	timeout                    time.Duration
	skipErrors                 bool
}

func parseSteps(steps []pipeline.Step) ([]parsedStep, error) {
	parsed := make([]parsedStep, len(steps))
	for i, step := range steps {
		keys := keysOf(step)
		if len(keys) != 1 {
			return nil, failure.Invalid.Errorf("step %d must have exactly one of filter, with_columns, select, drop, rename and map, and has %s",
				i+1, cmp.Or(strings.Join(keys, " and "), "none (or an empty one)"))
		}
		parsed[i] = parsedStep{Step: step, label: fmt.Sprintf("step %d (%s)", i+1, keys[0])}
		if err := parsed[i].parse(); err != nil {
			return nil, failure.Invalid.Errorf("%s: %w", parsed[i].label, err)
		}
	}
	return parsed, nil
}

func keysOf(step pipeline.Step) []string {
	present := map[string]bool{
		"filter": step.Filter != "", "with_columns": len(step.WithColumns) > 0, "select": len(step.Select) > 0,
		"drop": len(step.Drop) > 0, "rename": len(step.Rename) > 0, "map": step.Map != nil,
	}
	maps.DeleteFunc(present, func(_ string, set bool) bool { return !set })
	return slices.Sorted(maps.Keys(present))
}

func (s *parsedStep) parse() (err error) {
	switch {
	case s.Filter != "":
		s.filter, err = expr.Parse(string(s.Filter))
		return err
	case s.Map != nil:
		s.call, err = parseMap(s.Map)
		return err
	case len(s.Rename) > 0:
		return cmp.Or(checkNames(slices.Sorted(maps.Keys(s.Rename))), checkNames(slices.Sorted(maps.Values(s.Rename))))
	}
	names := slices.Concat(s.Select, s.Drop)
	for _, text := range s.WithColumns {
		value, name, err := expr.ParseAssignment(text)
		if err != nil {
			return err
		}
		s.assignments, names = append(s.assignments, assignment{name, value}), append(names, name)
	}
	return checkNames(names)
}

func isHidden(name string) bool {
	return name == transform.RowIDColumn || name == transform.ShardIDColumn || name == positionField.Name
}

func checkNames(names []string) error {
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		switch {
		case name == "":
			return errors.New("a column name is empty")
		case isHidden(name):
			return fmt.Errorf("the column name %q is reserved: it travels with each batch, and is never stored", name)
		case seen[name]:
			return fmt.Errorf("column %q is named twice", name)
		}
		seen[name] = true
	}
	return nil
}

func parseMap(m *pipeline.Map) (*mapCall, error) {
	switch {
	case m.Transform == "":
		return nil, errors.New("transform is required")
	case m.BatchSize < 0 || m.BatchSize > maxBatchRows:
		return nil, fmt.Errorf("batch_size must be from 1 to %d, not %d", maxBatchRows, m.BatchSize)
	case m.Concurrency < 0 || m.Concurrency > maxConcurrency:
		return nil, fmt.Errorf("concurrency must be from 1 to %d, not %d", maxConcurrency, m.Concurrency)
	case m.Timeout < 0:
		return nil, fmt.Errorf("timeout must be positive, not %s", time.Duration(m.Timeout))
	case m.OnError != "" && m.OnError != pipeline.OnErrorFail && m.OnError != pipeline.OnErrorSkip:
		return nil, fmt.Errorf("on_error must be %s or %s, not %q", pipeline.OnErrorFail, pipeline.OnErrorSkip, m.OnError)
	}
	if err := checkNames(declaredInputs(m)); err != nil {
		return nil, fmt.Errorf("inputs: %w", err)
	}
	fields := make([]arrow.Field, len(m.Outputs))
	for i, output := range m.Outputs {
		t, err := arrowx.ParseType(output.Type)
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", output.Name, err)
		}
		fields[i] = arrow.Field{Name: output.Name, Type: t, Nullable: true}
	}
	call := &mapCall{
		transform: m.Transform, version: m.Version, params: "{}", outputs: arrow.NewSchema(fields, nil),
		batchRows: cmp.Or(m.BatchSize, defaultBatchRows), batchBytes: chunkBytes,
		concurrency: max(m.Concurrency, 1), timeout: cmp.Or(time.Duration(m.Timeout), defaultTimeout),
		skipErrors: m.OnError == pipeline.OnErrorSkip,
	}
	if err := checkNames(arrowx.FieldNames(call.outputs)); err != nil {
		return nil, fmt.Errorf("outputs: %w", err)
	}
	if m.BatchSize > 0 {
		call.batchBytes = maxCallBytes
	}
	if len(m.Params) > 0 {
		params, err := json.Marshal(m.Params)
		if err != nil {
			return nil, fmt.Errorf("params: %w", err)
		}
		call.params = string(params)
	}
	return call, nil
}

// declaredInputs leaves out the hidden columns, which a transform gets whether or not they are listed.
func declaredInputs(m *pipeline.Map) []string {
	return slices.DeleteFunc(slices.Clone(m.Inputs), isHidden)
}
