// Package spec parses a stage's steps, and finds the mistakes that show without a schema. It runs nothing.
package spec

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
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	defaultBatchRows = 1024
	defaultTimeout   = 10 * time.Minute
	defaultAttempts  = 4
	defaultBackoff   = 250 * time.Millisecond
	maxBatchRows     = 1 << 30
	maxConcurrency   = 4096
	// ChunkBytes bounds the batches whose size is ours to choose.
	ChunkBytes = 64 << 20
	// maxCallBytes keeps a batch of the user's size clear of Arrow's 32-bit offsets.
	maxCallBytes = 1 << 30
)

// The hidden columns. Package transform, which links the process runner, spells the first two for users.
const (
	RowIDColumn    = "__source_row_id"
	ShardIDColumn  = "__shard_id"
	PositionColumn = "\x00position"
)

// Step is a step whose text has been parsed.
type Step struct {
	pipeline.Step
	Label       string // starts its errors
	Condition   expr.Expr
	Assignments []Assignment
	Call        *Call
}

// Assignment is an entry of with_columns.
type Assignment struct {
	Name  string
	Value expr.Expr
}

// Call is a map step's settings, with defaults filled in.
type Call struct {
	Transform, Version, Params string
	Outputs                    *arrow.Schema
	BatchRows                  int
	BatchBytes                 int64 // at which a batch is sent although it has fewer rows
	Concurrency                int
	Timeout                    time.Duration
	Attempts                   int
	Backoff                    time.Duration
	SkipErrors                 bool
	ErrorColumn                string
	// Declared is the step as it was written.
	Declared *pipeline.Map
}

// ToleratesBadRows reports whether the step goes on after a row that fails.
func (c *Call) ToleratesBadRows() bool { return c.SkipErrors || c.ErrorColumn != "" }

// Creates returns the columns that the step adds or replaces: the outputs, and then the error column.
func (c *Call) Creates() []arrow.Field {
	if c.ErrorColumn == "" {
		return c.Outputs.Fields()
	}
	return append(c.Outputs.Fields(), arrow.Field{Name: c.ErrorColumn, Type: arrow.BinaryTypes.String, Nullable: true})
}

// Parse checks and parses steps.
func Parse(steps []pipeline.Step) ([]Step, error) {
	parsed := make([]Step, len(steps))
	for i, step := range steps {
		keys := keysOf(step)
		if len(keys) != 1 {
			return nil, failure.Invalid.Errorf("step %d must have exactly one of filter, with_columns, select, drop, rename, chunk and map, and has %s",
				i+1, cmp.Or(strings.Join(keys, " and "), "none (or an empty one)"))
		}
		parsed[i] = Step{Step: step, Label: fmt.Sprintf("step %d (%s)", i+1, keys[0])}
		if err := parsed[i].parse(); err != nil {
			return nil, failure.Invalid.Errorf("%s: %w", parsed[i].Label, err)
		}
		if call := parsed[i].Call; call != nil && call.ErrorColumn != "" && slices.Contains(ErrorColumns(parsed[:i]), call.ErrorColumn) {
			return nil, failure.Invalid.Errorf("%s: error_column: %q holds an earlier step's causes, which this one would erase; give it another name", parsed[i].Label, call.ErrorColumn)
		}
	}
	return parsed, nil
}

func keysOf(step pipeline.Step) []string {
	present := map[string]bool{
		"filter": step.Filter != "", "with_columns": len(step.WithColumns) > 0, "select": len(step.Select) > 0,
		"drop": len(step.Drop) > 0, "rename": len(step.Rename) > 0, "map": step.Map != nil, "chunk": step.Chunk != nil,
	}
	maps.DeleteFunc(present, func(_ string, set bool) bool { return !set })
	return slices.Sorted(maps.Keys(present))
}

func (s *Step) parse() (err error) {
	switch {
	case s.Filter != "":
		s.Condition, err = expr.Parse(string(s.Filter))
		return err
	case s.Map != nil:
		s.Call, err = parseMap(s.Map)
		return err
	case s.Chunk != nil:
		return checkChunk(s.Chunk)
	case len(s.Rename) > 0:
		return cmp.Or(CheckNames(slices.Sorted(maps.Keys(s.Rename))), CheckNames(slices.Sorted(maps.Values(s.Rename))))
	}
	names := slices.Concat(s.Select, s.Drop)
	for _, text := range s.WithColumns {
		value, name, err := expr.ParseAssignment(text)
		if err != nil {
			return err
		}
		s.Assignments, names = append(s.Assignments, Assignment{name, value}), append(names, name)
	}
	return CheckNames(names)
}

func isHidden(name string) bool {
	return name == RowIDColumn || name == ShardIDColumn || name == PositionColumn
}

// CheckNames refuses column names that are empty, reserved or repeated.
func CheckNames(names []string) error {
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

func parseMap(m *pipeline.Map) (*Call, error) {
	switch {
	case m.Transform == "":
		return nil, errors.New("transform is required")
	case m.BatchSize < 0 || m.BatchSize > maxBatchRows:
		return nil, fmt.Errorf("batch_size must be from 1 to %d, not %d", maxBatchRows, m.BatchSize)
	case m.Concurrency < 0 || m.Concurrency > maxConcurrency:
		return nil, fmt.Errorf("concurrency must be from 1 to %d, not %d", maxConcurrency, m.Concurrency)
	case m.Timeout < 0:
		return nil, fmt.Errorf("timeout must be positive, not %s", time.Duration(m.Timeout))
	case m.Retry.Attempts < 0 || m.Retry.Backoff < 0:
		return nil, errors.New("retry: attempts and backoff must be positive")
	case m.OnError != "" && m.OnError != pipeline.OnErrorFail && m.OnError != pipeline.OnErrorSkip:
		return nil, fmt.Errorf("on_error must be %s or %s, not %q", pipeline.OnErrorFail, pipeline.OnErrorSkip, m.OnError)
	case m.OnError != "" && m.ErrorColumn != "":
		return nil, fmt.Errorf("error_column keeps the rows that fail, so on_error: %s does not apply", m.OnError)
	}
	if err := CheckNames(DeclaredInputs(m)); err != nil {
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
	call := &Call{
		Transform: m.Transform, Version: m.Version, Params: "{}", Outputs: arrow.NewSchema(fields, nil),
		BatchRows: cmp.Or(m.BatchSize, defaultBatchRows), BatchBytes: ChunkBytes,
		Concurrency: max(m.Concurrency, 1), Timeout: cmp.Or(time.Duration(m.Timeout), defaultTimeout),
		Attempts: cmp.Or(m.Retry.Attempts, defaultAttempts), Backoff: cmp.Or(time.Duration(m.Retry.Backoff), defaultBackoff),
		SkipErrors: m.OnError == pipeline.OnErrorSkip, ErrorColumn: m.ErrorColumn, Declared: m,
	}
	if err := CheckNames(arrowx.FieldNames(call.Outputs)); err != nil {
		return nil, fmt.Errorf("outputs: %w", err)
	}
	if name := m.ErrorColumn; call.Outputs.HasField(name) || slices.Contains(m.Inputs, name) || isHidden(name) {
		return nil, fmt.Errorf("error_column: %q is an input or an output; give the causes a column of their own", name)
	}
	if m.BatchSize > 0 {
		call.BatchBytes = maxCallBytes
	}
	if len(m.Params) > 0 {
		params, err := json.Marshal(m.Params)
		if err != nil {
			return nil, fmt.Errorf("params: %w", err)
		}
		call.Params = string(params)
	}
	return call, nil
}

// DeclaredInputs leaves out the hidden columns, which a transform gets whether or not they are listed.
func DeclaredInputs(m *pipeline.Map) []string {
	return slices.DeleteFunc(slices.Clone(m.Inputs), isHidden)
}
