package arrowtest

import (
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Shape says how to fill an array. It applies at every nesting level, and its zero value gives
// varied values without nulls.
type Shape struct {
	// Nulls is the share of null values. Fields that are not nullable get none.
	Nulls float64
	// MinLength and MaxLength bound lists in items and text in words. MaxLength 0 means 4; -1 makes all empty.
	MinLength, MaxLength int
	// Distinct, if set, draws leaf values from a pool of this size.
	Distinct int
	// Run, if set, repeats each leaf value this many times.
	Run int
	// Bits, if set, keeps integers in [0, 2^Bits).
	Bits int
	// Finite leaves out NaN and the infinities.
	Finite bool
	// Sliced gives every level an offset into its buffers, and values past its end.
	Sliced bool
	// Garbage puts items under null lists and bytes under null strings. Other nulls always hide values.
	Garbage bool
	// Inner, if set, is the shape of the children.
	Inner *Shape
}

// RandomShape returns a shape that is often sliced and has garbage, with its own share of nulls at each level.
func RandomShape(rng *rand.Rand) Shape {
	var inner *Shape
	for range 5 {
		inner = &Shape{
			Nulls:     pick(rng, 0, 0, 0, 0, 0.01, 0.2, 0.2, 0.2, 0.5, 0.95, 1),
			MinLength: pick(rng, 0, 0, 1),
			MaxLength: pick(rng, 1, 3, 4, 4, 4, 4, 4, 9, 9, -1),
			Distinct:  pick(rng, 0, 0, 0, 0, 1, 3, 40),
			Run:       pick(rng, 0, 0, 0, 0, 5, 300),
			Bits:      pick(rng, 0, 0, 1, 6, 13, 33),
			Sliced:    rng.IntN(2) == 0,
			Garbage:   rng.IntN(2) == 0,
			Inner:     inner,
		}
	}
	return *inner
}

// RandomBatch returns n rows, with a RandomShape for each column. Every batch has its own dictionaries.
func RandomBatch(rng *rand.Rand, schema *arrow.Schema, n int) arrow.RecordBatch {
	return batchOf(rng, schema, n, func() Shape { return RandomShape(rng) })
}

// ShapedBatch returns n rows with the same shape in every column.
func ShapedBatch(rng *rand.Rand, schema *arrow.Schema, n int, shape Shape) arrow.RecordBatch {
	return batchOf(rng, schema, n, func() Shape { return shape })
}

func batchOf(rng *rand.Rand, schema *arrow.Schema, n int, shape func() Shape) arrow.RecordBatch {
	columns := make([]arrow.Array, schema.NumFields())
	for i, field := range schema.Fields() {
		columns[i] = array.MakeFromData(randomData(rng, field, n, shape()))
	}
	return array.NewRecordBatch(schema, columns, int64(n))
}

// RandomArray returns n values of a type. Unions, views and run-end encoding are not covered.
func RandomArray(rng *rand.Rand, t arrow.DataType, n int, shape Shape) arrow.Array {
	return array.MakeFromData(randomData(rng, arrow.Field{Type: t, Nullable: true}, n, shape))
}

func (s Shape) children() Shape {
	if s.Inner != nil {
		return *s.Inner
	}
	return s
}

func (s Shape) length(rng *rand.Rand) int {
	longest := s.MaxLength
	switch {
	case longest < 0:
		return 0
	case longest == 0:
		longest = 4
	}
	return s.MinLength + rng.IntN(max(longest-s.MinLength, 0)+1)
}

func randomData(rng *rand.Rand, field arrow.Field, n int, shape Shape) arrow.ArrayData {
	if field.Type.ID() == arrow.NULL {
		return array.NewNull(n).Data()
	}
	offset, total := 0, n
	if shape.Sliced {
		offset = 1 + rng.IntN(11)
		total = offset + n + rng.IntN(3)
	}
	nulls := shape.Nulls
	if _, noNulls := field.Metadata.GetValue(NoNulls); noNulls || !field.Nullable {
		nulls = 0
	}
	b := arrayBuilder{rng: rng, shape: shape, total: total}
	if nulls > 0 {
		b.validity = make([]byte, bitutil.BytesForBits(int64(total)))
		for i := range total {
			bitutil.SetBitTo(b.validity, i, rng.Float64() >= nulls)
		}
	}
	b.fill(field.Type)

	buffers, nullCount := []*memory.Buffer{nil}, 0
	if b.validity != nil {
		buffers[0], nullCount = memory.NewBufferBytes(b.validity), n-bitutil.CountSetBits(b.validity, offset, n)
	}
	for _, buffer := range b.buffers {
		buffers = append(buffers, memory.NewBufferBytes(buffer))
	}
	data := array.NewData(field.Type, n, buffers, b.children, nullCount, offset)
	if b.dictionary != nil {
		data.SetDictionary(b.dictionary)
	}
	return data
}

// arrayBuilder makes the parts of one array, before slicing.
type arrayBuilder struct {
	rng      *rand.Rand
	shape    Shape
	total    int
	validity []byte

	buffers    [][]byte
	children   []arrow.ArrayData
	dictionary arrow.ArrayData
}

func (b *arrayBuilder) fill(t arrow.DataType) {
	switch t := t.(type) {
	case arrow.ExtensionType:
		b.fill(t.StorageType())
	case *arrow.StructType:
		for _, field := range t.Fields() {
			b.addChild(field, b.total)
		}
	case *arrow.FixedSizeListType:
		b.addChild(t.ElemField(), b.total*int(t.Len()))
	case arrow.ListLikeType:
		b.fillList(t)
	case *arrow.DictionaryType:
		b.fillDictionary(t)
	default:
		b.fillLeaves(t, leaves(b.rng, t, b.total, b.shape))
	}
}

func (b *arrayBuilder) addChild(field arrow.Field, n int) {
	b.children = append(b.children, randomData(b.rng, field, n, b.shape.children()))
}

// hasContent reports whether a list or string at i may have a length.
func (b *arrayBuilder) hasContent(i int) bool {
	return b.shape.Garbage || b.validity == nil || bitutil.BitIsSet(b.validity, i)
}

func (b *arrayBuilder) fillList(t arrow.ListLikeType) {
	width := t.Layout().Buffers[1].ByteWidth
	offsets, end := make([]byte, width), 0
	for i := range b.total {
		if b.hasContent(i) {
			end += b.shape.length(b.rng)
		}
		offsets = appendInt(offsets, int64(end), width)
	}
	b.buffers = [][]byte{offsets}
	item := t.ElemField()
	if t.ID() == arrow.MAP {
		item.Nullable = false
	}
	b.addChild(item, end)
}

// fillDictionary draws from few enough entries that the union over many batches fits the index type.
func (b *arrayBuilder) fillDictionary(t *arrow.DictionaryType) {
	size := 12
	if b.shape.Distinct > 0 {
		size = b.shape.Distinct
	}
	width := t.IndexType.(arrow.FixedWidthDataType).Bytes()
	if width == 1 {
		size = min(size, 100)
	}
	var entries [][]byte
	seen := map[string]bool{}
	for _, entry := range leaves(rand.New(rand.NewPCG(1, 1)), t.ValueType, size, Shape{Bits: b.shape.Bits}) {
		if !seen[string(entry)] {
			seen[string(entry)] = true
			entries = append(entries, entry)
		}
	}
	b.rng.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	values := arrayBuilder{total: len(entries)}
	values.fillLeaves(t.ValueType, entries)
	buffers := []*memory.Buffer{nil}
	for _, buffer := range values.buffers {
		buffers = append(buffers, memory.NewBufferBytes(buffer))
	}
	b.dictionary = array.NewData(t.ValueType, len(entries), buffers, nil, 0, 0)

	var indices []byte
	for range b.total {
		indices = appendInt(indices, b.rng.Int64N(int64(len(entries))), width)
	}
	b.buffers = [][]byte{indices}
}

func (b *arrayBuilder) fillLeaves(t arrow.DataType, values [][]byte) {
	var data []byte
	switch {
	case t.ID() == arrow.BOOL:
		data = make([]byte, bitutil.BytesForBits(int64(b.total)))
		for i, value := range values {
			bitutil.SetBitTo(data, i, value[0] == 1)
		}
	case arrow.IsBaseBinary(t.ID()):
		width := t.Layout().Buffers[1].ByteWidth
		offsets := make([]byte, width)
		for i, value := range values {
			if b.hasContent(i) {
				data = append(data, value...)
			}
			offsets = appendInt(offsets, int64(len(data)), width)
		}
		b.buffers = append(b.buffers, offsets)
	default:
		for _, value := range values {
			data = append(data, value...)
		}
	}
	b.buffers = append(b.buffers, data)
}
