package filewrite

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

var errNotNullable = errors.New("it has a null, but is not nullable")

// layer is one level of nesting on the way to a leaf, or the leaf itself.
type layer struct {
	field *schema.Field
	path  string
	// child is the position of the next layer among the field's children.
	child int
	// dim is the number of child slots per slot, or 0 for a list.
	dim int

	// null is the definition level of a null here. That of an empty list is one more.
	null byte
	// rep is the repetition level that starts a slot here: the number of lists from here down.
	rep byte
	// scale is the number of entries per slot if no list lies below, and otherwise 1.
	scale int

	// The rest belongs to the current batch.
	valid   bitmap.View
	offset  int
	offsets offsets
}

func newLayer(field *schema.Field, path string, child int) layer {
	l := layer{field: field, path: path, child: child, dim: 1, scale: 1}
	switch t := field.Type.(type) {
	case *arrow.FixedSizeListType:
		if len(field.Children) > 0 {
			l.dim = int(t.Len())
		}
	case arrow.ListLikeType:
		l.dim = 0
	}
	return l
}

func (l *layer) isList() bool { return l.dim == 0 }

func (l *layer) refuse(err error) error {
	return failure.BadInput.Errorf("column %q: %w", l.path, err)
}

// bind returns the array of the next layer. Nil lets go of the batch.
func (l *layer) bind(data arrow.ArrayData) arrow.ArrayData {
	l.valid, l.offsets = bitmap.View{}, offsets{}
	if data == nil {
		return nil
	}
	l.valid, l.offset = bitmap.Validity(data), data.Offset()
	if l.isList() {
		l.offsets = offsetsOf(data)
	}
	return data.Children()[l.child]
}

// children returns the slots of the next layer that lie under [lo, hi).
func (l *layer) children(lo, hi int) (int, int) {
	switch {
	case lo == hi:
		return 0, 0
	case l.isList():
		return l.offsets.at(lo), l.offsets.at(hi)
	}
	return (l.offset + lo) * l.dim, (l.offset + hi) * l.dim
}

// shred turns the slots [lo, hi) of a layer into levels and values. It never looks under a null.
func (c *column) shred(depth, lo, hi int) error {
	l := &c.layers[depth]
	if !l.valid.AllSet(lo, hi) {
		if !l.field.Nullable {
			return l.refuse(errNotNullable)
		}
		if l == c.leaf() && c.addMaskedValues(lo, hi) {
			return nil
		}
	}
	for lo < hi {
		var err error
		end, valid := l.valid.Run(lo, hi)
		switch {
		case !valid:
			c.addNulls(l, end-lo)
		case l == c.leaf():
			err = c.addValues(lo, end)
		case l.isList():
			err = c.shredLists(depth, lo, end)
		default:
			first, last := l.children(lo, end)
			err = c.shred(depth+1, first, last)
		}
		if err != nil {
			return err
		}
		lo = end
	}
	return nil
}

// shredLists takes lists that are not null.
func (c *column) shredLists(depth, lo, hi int) error {
	l := &c.layers[depth]
	for lo < hi {
		first, end := l.offsets.at(lo), lo+1
		if l.offsets.at(end) == first {
			for end < hi && l.offsets.at(end+1) == first {
				end++
			}
			c.addLevels(end-lo, l.rep, l.null+1)
			lo = end
			continue
		}
		// Each item of an innermost list is one entry, so the items of many such lists can go at once.
		for l.rep == 1 && end < hi && l.offsets.at(end+1) > l.offsets.at(end) {
			end++
		}
		start := c.entries
		if err := c.shred(depth+1, first, l.offsets.at(end)); err != nil {
			return err
		}
		for ; lo < end; lo++ {
			c.rep.items[start+l.offsets.at(lo)-first] = l.rep
		}
	}
	return nil
}

func (c *column) addLevels(n int, rep, def byte) {
	if c.layers[0].rep > 0 {
		c.rep.fill(n, rep)
	}
	if def > 0 {
		c.def.fillTo(c.entries, 0)
		c.def.fill(n, def)
	}
	c.entries += n
}

func (c *column) addNulls(l *layer, slots int) {
	n := slots * l.scale
	if c.Blob {
		c.source.(*blobSource).appendNulls(&c.values, n, l.null)
		c.addLevels(n, 0, 0)
		return
	}
	c.addLevels(n, l.rep, l.null)
	if l.rep == 0 {
		c.values.appendBlanks(n)
	}
}

func (c *column) addValues(lo, hi int) error {
	if err := c.source.appendTo(&c.values, lo, hi); err != nil {
		return c.leaf().refuse(err)
	}
	c.values.count += hi - lo
	c.addLevels(hi-lo, 0, 0)
	return nil
}

func (c *column) addMaskedValues(lo, hi int) bool {
	valid := c.leaf().valid
	if source, ok := c.source.(maskedSource); !ok || c.Blob || !source.appendMasked(&c.values, lo, hi, valid) {
		return false
	}
	start := c.entries
	c.values.count += hi - lo
	c.addLevels(hi-lo, 0, 0)
	c.def.fillTo(c.entries, 0)
	for i := range valid.Unset(lo, hi) {
		c.def.items[start+i-lo] = c.leaf().null
	}
	return true
}
