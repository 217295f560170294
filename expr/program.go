package expr

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr/internal/plan"
)

// Program is an expression that was checked against a schema. It is safe for concurrent use.
type Program struct{ root *plan.Node }

// Option adjusts how an expression is bound.
type Option func(*options)

type options struct{ functions map[string]plan.Function }

// Function is a function that the caller provides, such as one that does I/O.
// It is never called while binding or pruning.
type Function struct {
	// Type checks the arguments' types and returns the result's.
	Type func(args []arrow.DataType) (arrow.DataType, error)
	// Eval returns a new array with a result for each row of the arguments.
	// Rows that CASE, coalesce, AND or OR have ruled out arrive as null.
	Eval func(ctx context.Context, mem memory.Allocator, args []arrow.Array) (arrow.Array, error)
}

// WithFunction lets the expression call f by a name that is not built in. Case does not matter.
func WithFunction(name string, f Function) Option {
	return func(o *options) { o.functions[strings.ToLower(name)] = plan.Function(f) }
}

// Bind checks e's names and types against a schema. An error points at the mistake.
func Bind(e Expr, schema *arrow.Schema, opts ...Option) (*Program, error) {
	return newProgram(newBinder(schema.Fields(), opts).Bind(e.tree()))
}

// BindFilter is [Bind] for a condition. The program's results are boolean arrays,
// and a row passes only where its result is true.
func BindFilter(e Expr, schema *arrow.Schema, opts ...Option) (*Program, error) {
	return newProgram(newBinder(schema.Fields(), opts).BindFilter(e.tree()))
}

// BindTypes is [Bind] with a map from column names to types in place of a schema.
func BindTypes(e Expr, types map[string]arrow.DataType, opts ...Option) (*Program, error) {
	var fields []arrow.Field
	for _, name := range slices.Sorted(maps.Keys(types)) {
		fields = append(fields, arrow.Field{Name: name, Type: types[name], Nullable: true})
	}
	return newProgram(newBinder(fields, opts).Bind(e.tree()))
}

func newBinder(fields []arrow.Field, opts []Option) plan.Binder {
	o := options{functions: map[string]plan.Function{}}
	for _, apply := range opts {
		apply(&o)
	}
	return plan.Binder{Fields: fields, Functions: o.functions}
}

func newProgram(root *plan.Node, err error) (*Program, error) {
	if err != nil {
		return nil, err
	}
	return &Program{root}, nil
}

// Type returns the type of the program's results.
func (p *Program) Type() arrow.DataType { return p.root.Type() }

// Eval returns a result for each row of a batch, which the caller releases. It finds columns
// by name, so the batch needs only those that the expression uses. A nil allocator is the default one.
//
// Overflow, integer division by zero and a failed cast are errors, except in rows that
// CASE, coalesce, AND or OR rule out.
func (p *Program) Eval(ctx context.Context, mem memory.Allocator, batch arrow.RecordBatch) (arrow.Array, error) {
	return p.root.Eval(ctx, mem, batch)
}

// MightMatch reports whether a filter can be true in a set of rows. It is false only if no row
// can pass. The function gives what is known of a column, or of a struct field by its path, where a
// null struct counts as a null field. Parts of the filter that use only constant fields are decided exactly.
func (p *Program) MightMatch(bounds func(path []string) (Bounds, bool)) bool {
	return p.root.MightMatch(func(path []string) (plan.Bounds, bool) {
		known, ok := bounds(path)
		return plan.Bounds(known), ok
	})
}

// Restrict returns a filter that uses only the given columns, and passes every row that filter
// passes. It lets files be ruled out by their partition keys before the other columns' types are known.
// The result is the literal TRUE if nothing is left, and zero if filter is.
func Restrict(filter Expr, columns []string) Expr {
	if filter.IsZero() {
		return filter
	}
	return Expr{plan.Restrict(filter.node, true, columns)}
}
