package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// newFetch returns a node that gives arrays of a type, still without its fetch function.
func newFetch(source *syntax.Node, stored arrow.DataType, args ...*Node) *Node {
	return &Node{source: source, typ: vector.ValueType(stored), stored: stored, args: args}
}

func (b Binder) column(source *syntax.Node) (*Node, error) {
	index, err := findField(source, b.Fields, "column")
	if err != nil {
		return nil, err
	}
	n := newFetch(source, b.Fields[index].Type)
	n.path, n.fetch = []string{source.Text}, fetchColumn
	return n, nil
}

func fetchColumn(f *frame, n *Node, _ vector.Bits) (arrow.Array, error) {
	indices := f.batch.Schema().FieldIndices(n.path[0])
	if len(indices) != 1 {
		return nil, failure.Invalid.Errorf("the expression needs one column %q, and the batch has %d", n.path[0], len(indices))
	}
	column := f.batch.Column(indices[0])
	if !arrowx.SameType(vector.ValueType(column.DataType()), n.typ) {
		return nil, failure.Invalid.Errorf("column %q is %s, but the expression was bound to %s",
			n.path[0], arrowx.FormatType(column.DataType()), arrowx.FormatType(n.stored))
	}
	if column.Len() > f.len {
		return f.Hold(array.NewSlice(column, 0, int64(f.len)), nil)
	}
	return column, nil
}

// container evaluates a struct or a list. Its array has all rows, though it may not show all of their nulls.
func (f *frame) container(n *Node, rows vector.Bits) (*vector.Vector, error) {
	v, err := f.eval(n, rows)
	if err != nil || !v.Const {
		return v, err
	}
	stored, err := f.Store(v)
	if err != nil {
		return nil, err
	}
	return f.Load(stored)
}

func bindGet(source *syntax.Node, args []*Node) (*Node, error) {
	parent, key := args[0], source.Args[1]
	structType, isStruct := parent.typ.(*arrow.StructType)
	switch {
	case key.Kind != syntax.String:
		return bindElement(source, args)
	case !isStruct:
		return nil, source.Errorf("%s is not a struct, so it has no field %q", describe(parent), key.Text)
	}
	index, err := findField(key, structType.Fields(), "field")
	if err != nil {
		return nil, err
	}
	n := newFetch(source, structType.Field(index).Type, parent)
	if parent.path != nil {
		n.path = append(slices.Clip(parent.path), key.Text)
	}
	n.rule = passingNulls(nil)
	n.fetch = func(f *frame, n *Node, rows vector.Bits) (arrow.Array, error) {
		structs, err := f.container(n.args[0], rows)
		if err != nil {
			return nil, err
		}
		return f.Keep(structs.Array.(*array.Struct).Field(index), structs.Valid)
	}
	return finish(n), nil
}

func elementType(list *Node) (arrow.DataType, error) {
	t, ok := list.typ.(arrow.ListLikeType)
	if !ok || t.ID() == arrow.MAP {
		return nil, list.source.Errorf("%s is not a list", describe(list))
	}
	return t.Elem(), nil
}

// bindElement binds list[position]. Positions count from 1, or back from -1.
func bindElement(source *syntax.Node, args []*Node) (*Node, error) {
	element, err := elementType(args[0])
	if err != nil {
		return nil, err
	}
	position, err := asInteger(args[1])
	if err != nil {
		return nil, err
	}
	n := newFetch(source, element, args[0], position)
	n.fetch = func(f *frame, n *Node, rows vector.Bits) (arrow.Array, error) {
		lists, err := f.container(n.args[0], rows)
		if err != nil {
			return nil, err
		}
		positions, err := f.eval(n.args[1], rows)
		if err != nil {
			return nil, err
		}
		list, valid := lists.Array.(array.ListLike), lists.Valid.And(positions.Valid)
		indices := vector.Alloc[int32](&f.Arena, f.len)
		for i := range indices {
			start, end := list.ValueOffsets(i)
			switch at := positions.Int(i); {
			case !valid.Has(i) || at == 0 || at > end-start || at < start-end:
				indices[i] = -1
			case at > 0:
				indices[i] = int32(start + at - 1)
			default:
				indices[i] = int32(end + at)
			}
		}
		return f.Hold(arrowx.Take(f.Allocator(), list.ListValues(), indices))
	}
	return finish(n), nil
}

func bindListLength(source *syntax.Node, args []*Node) (*Node, error) {
	if _, err := elementType(args[0]); err != nil {
		return nil, err
	}
	return operation{kernel: func(c *kernel.Call, args []*vector.Vector) (*vector.Vector, error) {
		out, list := c.New(c.Type, c.Len), args[0].Array.(array.ListLike)
		for i := range out.Uints {
			start, end := list.ValueOffsets(i)
			out.Uints[i] = uint64(end - start)
		}
		return out, nil
	}}.bind(source, uint64Type, args[0]), nil
}

func bindHas(source *syntax.Node, args []*Node) (*Node, error) {
	if args[1].isNull() {
		return nullOf(source, boolType), nil
	}
	return hasAny(source, args[0], args[1:])
}

// hasSeveral binds array_has_any and array_has_all.
func (b Binder) hasSeveral(source *syntax.Node) (*Node, error) {
	if len(source.Args) != 2 || !source.Args[1].Is(syntax.List) {
		return nil, source.Errorf("%s takes a list column and values in brackets, as in %[1]s(tags, ['a', 'b'])", source.Text)
	}
	list, err := b.Bind(source.Args[0])
	if err != nil {
		return nil, err
	}
	values := make([]*Node, len(source.Args[1].Args))
	for i, item := range source.Args[1].Args {
		if values[i], err = b.Bind(item); err != nil {
			return nil, err
		}
	}
	if source.Text == "array_has_any" {
		return hasAny(source, list, values)
	} else if len(values) == 0 {
		return nil, source.Errorf("array_has_all needs at least one value")
	}
	for i := range values {
		if values[i], err = hasAny(source, list, values[i:i+1]); err != nil {
			return nil, err
		}
	}
	return junction(source, false, values), nil
}

// hasAny tests whether lists hold any of some constants.
func hasAny(source *syntax.Node, list *Node, values []*Node) (*Node, error) {
	stored, err := elementType(list)
	if err != nil {
		return nil, err
	}
	element := newFetch(syntax.Apply(syntax.Get, list.source, syntax.NewNumber("1")), stored)
	if element.family() == vector.Incomparable {
		return nil, source.Errorf("the elements of %s cannot be compared", describe(list))
	}
	set := kernel.NewSet(element.typ)
	for _, value := range values {
		if _, value, err = makeComparable(value.source, element, value); err != nil {
			return nil, err
		} else if value.constant == nil {
			return nil, value.source.Errorf("%s looks only for constants", source.Text)
		}
		set.Add(value.constant)
	}
	return operation{kernel: set.ListsContain}.bind(source, boolType, list), nil
}

// Function is a function that the caller provides.
type Function struct {
	Type func(args []arrow.DataType) (arrow.DataType, error)
	Eval func(ctx context.Context, mem memory.Allocator, args []arrow.Array) (arrow.Array, error)
}

func (fn Function) bind(source *syntax.Node, args []*Node) (*Node, error) {
	types := make([]arrow.DataType, len(args))
	for i, arg := range args {
		types[i] = arg.Type()
	}
	result, err := fn.Type(types)
	if err != nil {
		return nil, source.Errorf("%s: %v", source.Text, err)
	}
	n := newFetch(source, result, args...)
	n.fetch, n.external, n.fallible = fn.fetch, true, true
	return finish(n), nil
}

func (fn Function) fetch(f *frame, n *Node, rows vector.Bits) (arrow.Array, error) {
	args := make([]arrow.Array, len(n.args))
	for i, arg := range n.args {
		all, err := f.array(arg, rows)
		if err != nil {
			return nil, err
		}
		if all, err = f.Hold(arrowx.Cast(f.Allocator(), all, arg.Type())); err != nil {
			return nil, err
		}
		if args[i], err = f.Keep(all, rows); err != nil {
			return nil, err
		}
	}
	result, err := f.Hold(fn.Eval(f.ctx, f.Allocator(), args))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", syntax.Excerpt(n.source.String()), err)
	}
	if result.Len() != f.len || !arrowx.SameType(result.DataType(), n.stored) {
		return nil, failure.Invalid.Errorf("%s returned %d rows of %s, not %d of %s", n.source.Text,
			result.Len(), arrowx.FormatType(result.DataType()), f.len, arrowx.FormatType(n.stored))
	}
	return result, nil
}
