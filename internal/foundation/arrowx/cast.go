package arrowx

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Cast converts values to exactly the given type. It never loses anything: it fails, naming a value that does not fit.
// Buffers that need no change are shared. Its errors carry no failure kind, since only the caller knows who is at fault.
func Cast(mem memory.Allocator, values arrow.Array, to arrow.DataType) (arrow.Array, error) {
	return castArray(mem, values, to, false)
}

// CastRounding is [Cast] to a type that the user or a table has asked for: a float is rounded to a narrower one, unless it is out of range.
func CastRounding(mem memory.Allocator, values arrow.Array, to arrow.DataType) (arrow.Array, error) {
	return castArray(mem, values, to, true)
}

func castArray(mem memory.Allocator, values arrow.Array, to arrow.DataType, rounds bool) (arrow.Array, error) {
	if !Castable(values.DataType(), to) {
		return nil, fmt.Errorf("cannot convert %s to %s", FormatType(values.DataType()), FormatType(to))
	}
	return toArray(cast(mem, values.Data(), to, allVisible, rounds))
}

// Conform gives a batch exactly this schema, matching columns by name and applying [CastRounding].
// An absent nullable column becomes nulls. An extra column, or a null in a non-nullable one, is an error.
func Conform(mem memory.Allocator, batch arrow.RecordBatch, schema *arrow.Schema) (arrow.RecordBatch, error) {
	positions := make(map[string]int, batch.NumCols())
	for i := range batch.Columns() {
		name := batch.ColumnName(i)
		if _, repeated := positions[name]; repeated {
			return nil, fmt.Errorf("column %q appears twice", name)
		}
		if !schema.HasField(name) {
			return nil, fmt.Errorf("unexpected column %q%s", name, Suggest(name, FieldNames(schema)))
		}
		positions[name] = i
	}
	return BuildBatch(schema, batch.NumRows(), func(i int) (arrow.Array, error) {
		field := schema.Field(i)
		position, found := positions[field.Name]
		if !found && !field.Nullable {
			return nil, fmt.Errorf("column %q is missing, and is not nullable", field.Name)
		}
		if !found {
			return Nulls(mem, field.Type, int(batch.NumRows())), nil
		}
		values, err := CastRounding(mem, batch.Column(position), field.Type)
		if err == nil && !field.Nullable && hasVisibleNull(values.Data(), allVisible) {
			values.Release()
			return nil, inColumn(field.Name, errNull)
		}
		return values, inColumn(field.Name, err)
	})
}

var errNull = errors.New("holds a null, but is not nullable")

// visibility reports whether a row counts. One under a null parent, or outside its parent's slice, may hold anything.
// It is asked only about rows that would fail.
type visibility func(row int) bool

func allVisible(int) bool { return true }

func hasVisibleNull(data arrow.ArrayData, visible visibility) bool {
	if data.DataType().ID() != arrow.NULL && validity(data) == nil {
		return false
	}
	for i := range data.Len() {
		if (data.DataType().ID() == arrow.NULL || !isValid(data, i)) && visible(i) {
			return true
		}
	}
	return false
}

// caster converts one level of an array.
type caster struct {
	parts
	mem     memory.Allocator
	in      arrow.ArrayData
	to      arrow.DataType
	visible visibility
	rounds  bool
}

// cast converts between types that are [Castable].
func cast(mem memory.Allocator, in arrow.ArrayData, to arrow.DataType, visible visibility, rounds bool) (arrow.ArrayData, error) {
	c := caster{mem: mem, in: in, to: to, visible: visible, rounds: rounds}
	defer c.release()
	from, layout := storage(in.DataType()), storage(to)
	fromDictionary, _ := from.(*arrow.DictionaryType)
	toDictionary, _ := layout.(*arrow.DictionaryType)
	var convert func() error
	switch {
	case from.ID() == arrow.NULL || in.Len() == 0:
		var rows selection
		rows.add(nullRows, 0, in.Len())
		return gather(mem, to, nil, rows)
	case from.ID() == arrow.RUN_END_ENCODED && layout.ID() != arrow.RUN_END_ENCODED:
		return c.decodeRuns(from)
	case fromDictionary != nil && toDictionary != nil && Widens(from, layout):
		return c.recodeDictionary(fromDictionary, toDictionary)
	case fromDictionary != nil:
		return c.decodeDictionary(fromDictionary)
	case toDictionary != nil:
		convert = func() error { return c.encodeDictionary(toDictionary) }
	case from.ID() == arrow.STRUCT:
		convert = func() error { return c.castStruct(from.(*arrow.StructType), layout.(*arrow.StructType)) }
	case isList(from) || from.ID() == arrow.MAP:
		convert = func() error { return c.castList(from, layout) }
	case sameBytes(from, layout):
		return relabel(in, to), nil
	case isBytes(from):
		convert = func() error { return c.castBytes(from, layout) }
	case isDecimal(from) || isDecimal(layout):
		convert = func() error { return c.castDecimal(from, layout) }
	case isNumber(from):
		convert = func() error { return c.castNumber(from, layout) }
	default:
		convert = func() error { return c.castTime(from, layout) }
	}
	c.keepValidity()
	if err := convert(); err != nil {
		return nil, err
	}
	return c.build(to, in.Len()), nil
}

// sameBytes reports whether the values of one flat type are, bit for bit, values of another.
func sameBytes(from, to arrow.DataType) bool {
	switch {
	case arrow.TypeEqual(from, to):
		return true
	case from.ID() == arrow.STRING || from.ID() == arrow.LARGE_STRING:
		return arrow.IsBaseBinary(to.ID()) && isLarge(from) == isLarge(to)
	case from.ID() != to.ID():
		return false
	case isDecimal(from):
		return from.(arrow.DecimalType).GetScale() == to.(arrow.DecimalType).GetScale() && Widens(from, to)
	}
	return from.ID() == arrow.TIMESTAMP && from.(*arrow.TimestampType).Unit == to.(*arrow.TimestampType).Unit
}

// keepValidity starts the result, whose offset is zero, with the input's nulls.
func (c *caster) keepValidity() {
	c.buffers = []*memory.Buffer{nil}
	bitmap, first, n := validity(c.in), c.in.Offset(), c.in.Len()
	if bitmap == nil {
		return
	}
	switch c.nulls = n - bitutil.CountSetBits(bitmap, first, n); {
	case c.nulls == 0:
	case first%8 == 0:
		c.buffers[0] = memory.SliceBuffer(c.in.Buffers()[0], first/8, (n+7)/8)
	default:
		c.buffers[0] = NewBuffer(c.mem, (n+7)/8)
		bitutil.CopyBitmap(bitmap, first, n, c.buffers[0].Bytes(), 0)
	}
}

// counts reports whether a row holds a value that somebody can read.
func (c *caster) counts(row int) bool { return isValid(c.in, row) && c.visible(row) }

// misfit returns the error for a row that could not be converted, or nil if the row does not count.
func (c *caster) misfit(row int) error {
	if !c.counts(row) {
		return nil
	}
	values := array.MakeFromData(c.in)
	defer values.Release()
	text := values.ValueStr(row)
	if isBytes(storage(c.in.DataType())) {
		text = fmt.Sprintf("%.60q", valueBytes(values)(row))
	}
	return fmt.Errorf("the %s value %s does not fit %s", FormatType(c.in.DataType()), text, FormatType(c.to))
}

// addChild converts the rows [start, start+n) of a child.
func (c *caster) addChild(child arrow.ArrayData, start, n int, to arrow.Field, visible visibility) error {
	if start != 0 || n != child.Len() {
		child = array.NewSliceData(child, int64(start), int64(start+n))
		defer child.Release()
	}
	converted, err := cast(c.mem, child, to.Type, visible, c.rounds)
	if err != nil {
		return err
	}
	c.children = append(c.children, converted)
	if !to.Nullable && hasVisibleNull(converted, visible) {
		return errNull
	}
	return nil
}

func (c *caster) castBytes(from, to arrow.DataType) error {
	values := array.MakeFromData(c.in)
	defer values.Release()
	value := valueBytes(values)
	if isText(to) && !isText(from) {
		for i := range values.Len() {
			if values.IsValid(i) && !utf8.Valid(value(i)) && c.counts(i) {
				return c.misfit(i)
			}
		}
	}
	fixed, toFixed := to.(*arrow.FixedSizeBinaryType)
	switch {
	case !toFixed && isLarge(to):
		return castToBinary[int64](c, from, value)
	case !toFixed:
		return castToBinary[int32](c, from, value)
	}
	out := c.addBuffer(NewBuffer(c.mem, values.Len()*fixed.ByteWidth))
	for i := range values.Len() {
		if values.IsNull(i) {
			continue
		}
		if bytes := value(i); len(bytes) == fixed.ByteWidth {
			copy(out[i*fixed.ByteWidth:], bytes)
		} else if err := c.misfit(i); err != nil {
			return err
		}
	}
	return nil
}

func castToBinary[O offset](c *caster, from arrow.DataType, value func(int) []byte) error {
	n := c.in.Len()
	if from.ID() != arrow.STRING_VIEW && from.ID() != arrow.BINARY_VIEW {
		start, total, err := rebaseOffsets[O](c)
		if err != nil {
			return err
		}
		if total == 0 {
			c.addBuffer(NewBuffer(c.mem, 0))
		} else {
			c.addBuffer(memory.SliceBuffer(c.in.Buffers()[len(c.in.Buffers())-1], start, total))
		}
		return nil
	}
	offsets, views, total := addOffsets[O](&c.parts, c.mem, n), arrow.GetData[arrow.ViewHeader](BufferBytes(c.in, 1)), 0
	for i := range n {
		if isValid(c.in, i) {
			total += views[c.in.Offset()+i].Len()
		}
		offsets[i+1] = O(total)
	}
	if overflows[O](total) {
		return ErrOverflow
	}
	out := c.addBuffer(NewDirtyBuffer(c.mem, total))
	for i := range n {
		if offsets[i] < offsets[i+1] {
			copy(out[offsets[i]:], value(i))
		}
	}
	return nil
}

// rebaseOffsets adds offsets that start at zero, for an input whose rows lie end to end, and says where those lie.
func rebaseOffsets[O offset](c *caster) (start, total int, err error) {
	extent := extents(c.in)
	offsets := addOffsets[O](&c.parts, c.mem, c.in.Len())
	start, _ = extent(0)
	for i := range c.in.Len() {
		_, end := extent(i)
		total = end - start
		offsets[i+1] = O(total)
	}
	if overflows[O](total) {
		return 0, 0, ErrOverflow
	}
	return start, total, nil
}
