// Package plan binds an expression's tree to a schema, and evaluates and prunes with the result.
package plan

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Node is a typed expression. It does not change once it is bound.
type Node struct {
	source *syntax.Node
	typ    arrow.DataType // a vector.ValueType
	args   []*Node

	// A node has one of these three. Its functions reach their arguments only through the node that
	// they are given, so that a copy with constant arguments works too. They need be right only in the
	// given rows, and fail in no other.
	constant *vector.Vector
	compute  func(f *frame, n *Node, rows vector.Bits) (*vector.Vector, error)
	fetch    func(f *frame, n *Node, rows vector.Bits) (arrow.Array, error)

	stored arrow.DataType // the type of what fetch returns
	path   []string       // of a column, or of a struct field in one
	rule   rule           // how bounds pass through; nil if they do not

	fallible bool // it, or something below it, can fail on some values
	external bool // it calls a function that was passed in
	weight   int  // the operations below it, counting a shared one each time
}

// frame is the state of one evaluation.
type frame struct {
	vector.Arena
	ctx   context.Context
	batch arrow.RecordBatch
	len   int
}

// Type returns the type of the node's results.
func (n *Node) Type() arrow.DataType {
	if n.fetch != nil {
		return n.stored
	}
	return n.typ
}

// Eval computes the node for each row of a batch.
func (n *Node) Eval(ctx context.Context, mem memory.Allocator, batch arrow.RecordBatch) (arrow.Array, error) {
	f := &frame{Arena: vector.Arena{Mem: arrowx.OrDefault(mem)}, ctx: ctx, batch: batch, len: int(batch.NumRows())}
	defer f.ReleaseTo(0)
	result, err := f.array(n, nil)
	if err != nil {
		return nil, err
	}
	return arrowx.Cast(f.Mem, result, n.Type())
}

// array evaluates n into an array that lives as long as the frame. A column keeps its encoding.
func (f *frame) array(n *Node, rows vector.Bits) (arrow.Array, error) {
	if n.fetch != nil {
		return n.fetch(f, n, rows)
	}
	v, err := f.eval(n, rows)
	if err != nil {
		return nil, err
	}
	v = v.As(n.typ)
	v.Valid = v.Valid.And(rows)
	stored, err := f.Store(v)
	return stored, n.blame(err)
}

func (f *frame) eval(n *Node, rows vector.Bits) (*vector.Vector, error) {
	if n.constant != nil {
		return n.constant.Repeat(f.len), nil
	}
	if err := f.ctx.Err(); err != nil {
		return nil, err
	}
	if vector.KindOf(n.typ) == vector.Bool {
		// Booleans take nothing from the arena, so a long filter needs no more memory than a short one.
		defer f.ReleaseTo(f.Mark())
	}
	if n.fetch == nil {
		return n.compute(f, n, rows)
	}
	fetched, err := n.fetch(f, n, rows)
	if err != nil {
		return nil, err
	}
	return f.Load(fetched)
}

func (f *frame) evalArgs(n *Node, rows vector.Bits) (args []*vector.Vector, err error) {
	args = make([]*vector.Vector, len(n.args))
	for i, arg := range n.args {
		if args[i], err = f.eval(arg, rows); err != nil {
			return nil, err
		}
	}
	return args, nil
}

// blame names the part of the expression that some values made fail.
func (n *Node) blame(err error) error {
	if err == nil {
		return nil
	}
	return failure.BadInput.Errorf("%w, in %s", err, syntax.Excerpt(n.source.String()))
}

// evalWith computes n from constant arguments.
func (n *Node) evalWith(args []*vector.Vector) (*vector.Vector, error) {
	clone := *n
	clone.args = make([]*Node, len(args))
	for i, arg := range args {
		clone.args[i] = newConstant(n.args[i].source, arg)
	}
	v, err := (&frame{ctx: context.Background(), len: 1}).eval(&clone, nil)
	if err != nil {
		return nil, err
	}
	return v.Repeat(1), nil
}

func newConstant(source *syntax.Node, value *vector.Vector) *Node {
	return &Node{source: source, typ: value.Type, constant: value}
}

// finish completes a node that has arguments, and computes it now if they are all constant.
// One that fails is kept, since no row may ever reach it.
func finish(n *Node) *Node {
	var constants []*vector.Vector
	n.weight = 1
	for _, arg := range n.args {
		n.fallible = n.fallible || arg.fallible
		n.weight = min(n.weight+arg.weight, maxWeight+1)
		if arg.constant != nil {
			constants = append(constants, arg.constant)
		}
	}
	if len(constants) == len(n.args) && !n.external {
		if value, err := n.evalWith(constants); err == nil {
			return newConstant(n.source, value)
		}
	}
	return n
}

// operation describes a node that runs a kernel.
type operation struct {
	kernel    kernel.Func
	rule      rule
	fallible  bool
	seesNulls bool // else the result is null wherever an argument is
}

func (o operation) bind(source *syntax.Node, t arrow.DataType, args ...*Node) *Node {
	n := &Node{source: source, typ: t, args: args, compute: o.compute, rule: o.rule, fallible: o.fallible}
	if !o.seesNulls {
		n.rule = passingNulls(o.rule)
	}
	return finish(n)
}

func (o operation) compute(f *frame, n *Node, rows vector.Bits) (*vector.Vector, error) {
	args, err := f.evalArgs(n, rows)
	if err != nil {
		return nil, err
	}
	var valid vector.Bits
	for i := 0; i < len(args) && !o.seesNulls; i++ {
		valid = valid.And(args[i].Valid)
	}
	if rows = rows.And(valid); rows.IsEmpty() || f.len == 0 {
		return vector.NewNull(n.typ).Repeat(f.len), nil
	}
	out, err := o.kernel(&kernel.Call{Arena: &f.Arena, Type: n.typ, Len: f.len, Rows: rows}, args)
	if err != nil {
		return nil, n.blame(err)
	}
	out.Valid = out.Valid.And(valid)
	return out, nil
}
