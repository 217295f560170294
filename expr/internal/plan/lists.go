package plan

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// This file casts lists, element by element.

var sqlList = regexp.MustCompile(`^(\w+)\[\s*(\d*)\s*\]$`)

// listSpelling translates FLOAT[] and FLOAT[768], and leaves any other name as it is.
func listSpelling(name string) string {
	switch parts := sqlList.FindStringSubmatch(name); {
	case parts == nil:
		return name
	case parts[2] == "":
		return "list<" + arrowSpelling(strings.ToUpper(parts[1])) + ">"
	default:
		return "fixed_size_list<" + arrowSpelling(strings.ToUpper(parts[1])) + ", " + parts[2] + ">"
	}
}

func isList(t arrow.DataType) bool {
	_, ok := t.(arrow.ListLikeType)
	return ok && t.ID() != arrow.MAP
}

// listCast has the cast of the elements as an expression of its own, over a batch with them as its one column.
type listCast struct {
	element *Node
	lenient bool
}

func convertList(source *syntax.Node, n *Node, to arrow.DataType) (*Node, error) {
	from, wanted := n.typ.(arrow.ListLikeType).Elem(), to.(arrow.ListLikeType).Elem()
	c := listCast{lenient: source.Is(syntax.TryCast)}
	c.element = newFetch(n.source, from)
	c.element.path, c.element.fetch = []string{"element"}, fetchColumn
	if !arrowx.SameType(from, wanted) {
		var err error
		if c.element, err = convert(source, c.element, wanted); err != nil {
			return nil, source.Errorf("cannot cast %s to %s", describe(n), arrowx.FormatType(to))
		}
	}
	converted := newFetch(source, to, n)
	converted.fetch, converted.fallible = c.fetch, !c.lenient
	return finish(converted), nil
}

func (c listCast) fetch(f *frame, n *Node, rows vector.Bits) (arrow.Array, error) {
	v, err := f.container(n.args[0], rows)
	if err != nil {
		return nil, err
	} else if v.Array == nil {
		return f.Hold(arrowx.Nulls(f.Allocator(), n.stored, f.len), nil)
	}
	lists, valid := v.Array.(array.ListLike), v.Valid.And(rows)
	fixed, isFixed := n.stored.(*arrow.FixedSizeListType)
	offsets, validity, nulls := make([]int64, f.len+1), make([]byte, (f.len+7)/8), f.len
	var indices []int32
	for i := range f.len {
		switch start, end := lists.ValueOffsets(i); {
		case !valid.Has(i):
		case !isFixed || end-start == int64(fixed.Len()):
			for validity[i/8], nulls = validity[i/8]|1<<(i%8), nulls-1; start < end; start++ {
				indices = append(indices, int32(start))
			}
		case !c.lenient:
			return nil, n.blame(fmt.Errorf("cannot cast a list of %d values to %s", end-start, arrowx.FormatType(fixed)))
		}
		offsets[i+1] = int64(len(indices))
	}
	elements, err := f.Hold(arrowx.Take(f.Allocator(), lists.ListValues(), indices))
	if err != nil {
		return nil, err
	}
	batch := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "element", Type: elements.DataType(), Nullable: true}}, nil), []arrow.Array{elements}, int64(len(indices)))
	defer batch.Release()
	if elements, err = f.Hold(c.element.Eval(f.ctx, f.Allocator(), batch)); err != nil {
		return nil, err
	}
	buffers := []*memory.Buffer{memory.NewBufferBytes(validity), memory.NewBufferBytes(arrow.GetBytes(offsets))}
	data := array.NewData(arrow.LargeListOf(elements.DataType()), f.len, buffers, []arrow.ArrayData{elements.Data()}, nulls, 0)
	defer data.Release()
	joined := array.MakeFromData(data)
	defer joined.Release()
	result, err := f.Hold(arrowx.Cast(f.Allocator(), joined, n.stored))
	return result, n.blame(err)
}
