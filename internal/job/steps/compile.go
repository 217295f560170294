// Package steps compiles a stage's steps against a schema, and runs them over a shard's rows.
package steps

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Program is a list of steps, checked against a schema. It is safe for concurrent use.
type Program struct {
	source []arrow.Field // the input columns that are needed
	ops    []*op
	output *arrow.Schema
}

// op is one compiled step.
type op struct {
	label string
	// fields are the columns that it passes on, less those that nothing later needs.
	fields []arrow.Field
	// reads are the columns that it computes from, and creates those that it adds or replaces.
	reads, creates []string
	oldNames       map[string]string

	filter     *expr.Program
	computed   []computedColumn
	readsBlobs bool
	chunking   *pipeline.Chunk
	call       *spec.Call
	inputs     *arrow.Schema // of the call, with the hidden columns
}

type computedColumn struct {
	field arrow.Field
	value *expr.Program
}

// Compile checks steps against the schema of their input. It does no I/O and needs no transform.
func Compile(steps []pipeline.Step, in *arrow.Schema) (*Program, error) {
	parsed, err := spec.Parse(steps)
	if err != nil {
		return nil, err
	}
	if err := spec.CheckNames(slices.DeleteFunc(arrowx.FieldNames(in), func(name string) bool { return name == "" })); err != nil {
		return nil, failure.Invalid.Errorf("the source: %w; leave it out with read.columns", err)
	}
	program := &Program{source: in.Fields()}
	fields := in.Fields()
	for _, step := range parsed {
		compiled, err := compileStep(step, arrow.NewSchema(fields, nil))
		if err != nil {
			return nil, failure.Invalid.Errorf("%s: %w", step.Label, err)
		}
		program.ops, fields = append(program.ops, compiled), compiled.fields
	}
	if len(fields) == 0 && in.NumFields() > 0 {
		return nil, failure.Invalid.Errorf("the steps leave no column")
	}
	metadata := in.Metadata()
	program.output = arrow.NewSchema(fields, &metadata)
	program.dropUnusedColumns()
	return program, nil
}

// Schema returns the columns that the steps produce.
func (p *Program) Schema() *arrow.Schema { return p.output }

// Columns lists the input columns that the steps use or pass on. [Runtime.Run] needs no others.
func (p *Program) Columns() []string { return arrowx.FieldNames(arrow.NewSchema(p.source, nil)) }

// DropOutput leaves only the rows' IDs to come out, so that just the columns which decide their fate are read.
func (p *Program) DropOutput() {
	p.output = arrow.NewSchema(nil, nil)
	p.dropUnusedColumns()
}

// HasMap reports whether any step calls a transform.
func (p *Program) HasMap() bool {
	return slices.ContainsFunc(p.ops, func(o *op) bool { return o.call != nil })
}

// dropUnusedColumns lets go of each column after its last use, so that a video is not copied for each of its frames.
func (p *Program) dropUnusedColumns() {
	needed := arrowx.FieldNames(p.output)
	keep := func(fields []arrow.Field) []arrow.Field {
		wanted := make(map[string]bool, len(needed))
		for _, name := range needed {
			wanted[name] = true
		}
		return slices.DeleteFunc(slices.Clone(fields), func(field arrow.Field) bool { return !wanted[field.Name] })
	}
	for _, o := range slices.Backward(p.ops) {
		o.fields = keep(o.fields)
		needed = slices.Clone(o.reads)
		for _, field := range o.fields {
			if !slices.Contains(o.creates, field.Name) {
				needed = append(needed, o.oldName(field.Name))
			}
		}
	}
	p.source = keep(p.source)
}

func (o *op) oldName(name string) string {
	if old, renamed := o.oldNames[name]; renamed {
		return old
	}
	return name
}

func compileStep(step spec.Step, in *arrow.Schema) (_ *op, err error) {
	o := &op{label: step.Label, fields: in.Fields()}
	switch {
	case step.Filter != "":
		o.reads = expr.Columns(step.Condition)
		o.filter, err = expr.BindFilter(step.Condition, in, o.withReadBlob())
	case step.Call != nil:
		err = o.compileMap(step, in)
	case step.Chunk != nil:
		err = o.compileChunk(step.Chunk, in)
	case len(step.Assignments) > 0:
		err = o.compileAssignments(step.Assignments, in)
	case len(step.Select) > 0:
		o.fields, err = fieldsNamed(in, step.Select)
	case len(step.Drop) > 0:
		_, err = fieldsNamed(in, step.Drop)
		o.fields = slices.DeleteFunc(o.fields, func(field arrow.Field) bool { return slices.Contains(step.Drop, field.Name) })
	default:
		err = o.compileRename(step.Rename, in)
	}
	return o, err
}

func fieldsNamed(schema *arrow.Schema, names []string) ([]arrow.Field, error) {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		found, ok := schema.FieldsByName(name)
		if !ok {
			known := arrowx.FieldNames(schema)
			return nil, fmt.Errorf("unknown column %q%s; the columns here are %.500s", name, arrowx.Suggest(name, known), strings.Join(known, ", "))
		}
		fields[i] = found[0]
	}
	return fields, nil
}

// create adds a column at the end, or in the place of the one that it replaces.
func (o *op) create(field arrow.Field) {
	o.creates = append(o.creates, field.Name)
	if i := slices.IndexFunc(o.fields, func(old arrow.Field) bool { return old.Name == field.Name }); i >= 0 {
		o.fields[i] = field
	} else {
		o.fields = append(o.fields, field)
	}
}

// compileAssignments follows SQL: a name means the step's input column if there is one, or else an earlier entry.
func (o *op) compileAssignments(assignments []spec.Assignment, in *arrow.Schema) error {
	scope := in
	for _, a := range assignments {
		value, err := expr.Bind(a.Value, scope, o.withReadBlob())
		if err != nil {
			return fmt.Errorf("column %q: %w", a.Name, err)
		}
		field := arrow.Field{Name: a.Name, Type: value.Type(), Nullable: true}
		o.reads = append(o.reads, expr.Columns(a.Value)...)
		o.computed = append(o.computed, computedColumn{field, value})
		o.create(field)
		if !scope.HasField(a.Name) {
			scope = arrow.NewSchema(append(scope.Fields(), field), nil)
		}
	}
	return nil
}

func (o *op) compileRename(newNames map[string]string, in *arrow.Schema) error {
	if _, err := fieldsNamed(in, slices.Sorted(maps.Keys(newNames))); err != nil {
		return err
	}
	o.oldNames = map[string]string{}
	for i, field := range o.fields {
		name, renamed := newNames[field.Name]
		if !renamed {
			continue
		}
		if _, freed := newNames[name]; in.HasField(name) && !freed {
			return fmt.Errorf("cannot rename %q to %q: that column exists", field.Name, name)
		}
		o.fields[i].Name, o.oldNames[name] = name, field.Name
	}
	return nil
}

func (o *op) compileMap(step spec.Step, in *arrow.Schema) error {
	o.call, o.reads = step.Call, spec.DeclaredInputs(step.Map)
	o.label = fmt.Sprintf("%s: transform %q", step.Label, o.call.Transform)
	if len(step.Map.Inputs) == 0 {
		o.reads = arrowx.FieldNames(in)
	}
	inputs, err := fieldsNamed(in, o.reads)
	if err != nil {
		return fmt.Errorf("inputs: %w", err)
	}
	o.inputs = arrow.NewSchema(append(inputs, rowIDField, shardIDField), nil)
	for _, field := range o.call.Creates() {
		o.create(field)
	}
	return nil
}

var (
	rowIDField   = arrow.Field{Name: spec.RowIDColumn, Type: arrow.PrimitiveTypes.Uint64}
	shardIDField = arrow.Field{Name: spec.ShardIDColumn, Type: arrow.PrimitiveTypes.Uint64}
	// positionField is each row's place in the input of a run. No transform sees it.
	positionField = arrow.Field{Name: spec.PositionColumn, Type: arrow.PrimitiveTypes.Uint64}
)
