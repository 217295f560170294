// Package page chooses the encoding of one page of a Lance column and writes its buffers.
//
// A page arrives in one neutral form, whatever the Arrow type and the file version: plain values,
// and a byte of repetition and of definition level for each entry.
package page

import (
	"bytes"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/lanceio/internal/fsst"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// Format says what the bytes of [Values] mean.
type Format struct {
	// Width is the size of a value in Data, or 0 if it varies.
	Width int
	// OffsetWidth is 4 or 8 for values whose size varies: the size of an offset in Arrow and in the file.
	OffsetWidth int
	// Text marks UTF-8.
	Text bool
	// Bools marks items that take a byte in Data, 0 or 1, and a bit in the file.
	Bools bool
	// Null marks Arrow's null type, which has no values at all.
	Null bool
	// Dims are the lengths of the fixed-size lists that make up a value, outermost first.
	Dims []int
	// Fields are the parts of a packed struct. They lie side by side, those of varying size after their length.
	Fields []*Format
}

// Variable reports whether values vary in size.
func (f *Format) Variable() bool { return f.OffsetWidth > 0 }

// Items returns how many items a value has under its first depth fixed-size lists.
func (f *Format) Items(depth int) int {
	items := 1
	for _, dim := range f.Dims[:depth] {
		items *= dim
	}
	return items
}

func (f *Format) itemBits() int {
	if f.Bools {
		return 1
	}
	return 8 * f.Width / f.Items(len(f.Dims))
}

// isScalar reports whether a value is one number or one string of bytes.
func (f *Format) isScalar() bool { return len(f.Dims) == 0 && f.Fields == nil && !f.Bools && !f.Null }

// Values is a sequence of plain values. A null holds its place with zeros or no bytes.
type Values struct {
	*Format
	Len  int
	Data []byte
	// Offsets has Len+1 positions in Data if the format is variable.
	Offsets []int
	// ItemValid has, for each of Dims, a byte per item that is 0 for a null. It is empty if there is no null.
	ItemValid [][]byte
}

func (v *Values) at(i int) []byte { return v.span(i, i+1) }

func (v *Values) span(lo, hi int) []byte {
	if v.Variable() {
		return v.Data[v.Offsets[lo]:v.Offsets[hi]]
	}
	return v.Data[lo*v.Width : hi*v.Width]
}

func (v *Values) all() []byte { return v.span(0, v.Len) }

func (v *Values) itemValid(depth, lo, hi int) []byte {
	if !v.hasNullItems(depth) {
		return nil
	}
	items := v.Items(depth + 1)
	return v.ItemValid[depth][lo*items : hi*items]
}

func (v *Values) hasNullItems(depth int) bool {
	return depth < len(v.ItemValid) && len(v.ItemValid[depth]) > 0
}

func (v *Values) slice(lo, hi int) Values {
	part := Values{Format: v.Format, Len: hi - lo, Data: v.Data}
	if v.Variable() {
		part.Offsets = v.Offsets[lo : hi+1]
	} else {
		part.Data = v.span(lo, hi)
	}
	for depth := range v.ItemValid {
		part.ItemValid = append(part.ItemValid, v.itemValid(depth, lo, hi))
	}
	return part
}

func (v *Values) longest() int {
	longest := v.Width
	for i := 1; i < len(v.Offsets); i++ {
		longest = max(longest, v.Offsets[i]-v.Offsets[i-1])
	}
	return longest
}

func (v *Values) isConstant() bool {
	data, width := v.all(), len(v.at(0))
	return len(data) == width*v.Len && bytes.Equal(data[width:], data[:len(data)-width]) && v.longest() == width
}

// Page holds whole rows of one column.
type Page struct {
	FirstRow int64
	Rows     int
	// Rep has a level for each entry if the column has lists, and is otherwise empty.
	Rep []byte
	// Def has a level for each entry, numbered as by [NullLevels], or is empty if all are 0. Encoding may overwrite it.
	Def []byte
	// Values has a value for each entry that is not a null or empty list, or above one.
	Values Values
	// Dictionary is set for an Arrow dictionary column, whose values are indices into it.
	Dictionary *Values
}

// Layer is one level of nesting.
type Layer struct {
	// List marks a list or map, and Vector a fixed-size list of structs.
	List, Vector bool
	// Nullable is also set for the fields of a struct that may be null.
	Nullable bool
}

// Column describes a column and collects the pages written for it.
type Column struct {
	// Layers has the leaf, then the lists and structs around it.
	Layers []Layer
	// Blob marks values that are (position, size) pairs pointing at bytes elsewhere in the file.
	Blob  bool
	Hints Hints
	// Pages is a serialised ColumnMetadata that has only pages, which takes far less memory than the messages.
	Pages []byte

	symbols trainedSymbols
	// dictionaryPause is the number of pages for which no dictionary is tried, after a sample spoke against one.
	dictionaryPause int
}

// Encoder writes the pages of one file.
type Encoder struct {
	out     *Output
	version schema.Version
	mem     memory.Allocator

	// The rest is scratch space, shared by all columns.
	borrowed []*memory.Buffer
	interner Interner
	fsst     *fsst.Encoder
	general  generalCompressor
}

// NewEncoder returns an encoder that takes its temporary buffers from mem.
func NewEncoder(out *Output, version schema.Version, mem memory.Allocator) *Encoder {
	return &Encoder{out: out, version: version, mem: mem}
}

// Write encodes p, usually as a single page. It keeps nothing of p.
func (e *Encoder) Write(c *Column, p Page) error {
	defer e.releaseScratch()
	var err error
	if e.version == schema.V2_0 {
		err = e.writeArray(c, p)
	} else {
		err = e.writeStructural(c, &p)
	}
	if err != nil {
		return err
	}
	return e.out.Err()
}
