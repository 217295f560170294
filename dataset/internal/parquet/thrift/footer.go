// Package thrift parses Parquet's footer and page headers. It keeps what a reader needs and
// checks only the syntax. The numbers in its switches are the field IDs of parquet.thrift.
package thrift

// Type is a physical type.
type Type int

// The physical types. Group stands for an element that has none.
const (
	Group Type = iota - 1
	Boolean
	Int32
	Int64
	Int96
	Float
	Double
	ByteArray
	FixedLenByteArray
)

// Repetition says how often a field occurs in its parent.
type Repetition int

// The repetitions.
const (
	Required Repetition = iota
	Optional
	Repeated
)

// Order says by which comparison a column's Min and Max were found.
type Order int

// The orders that have a known meaning.
const (
	TypeOrder       Order = 1
	FloatTotalOrder Order = 2
)

// Footer is a file's metadata. Its byte slices point into the parsed bytes.
type Footer struct {
	Schema       []Element // depth first, starting with the root
	Rows         int64
	RowGroups    []RowGroup
	Keys, Values []string
	CreatedBy    string
	Orders       []Order // by leaf column; empty in older files
}

// Element is a node of the schema.
type Element struct {
	Name       string
	Type       Type
	Length     int // of a FixedLenByteArray
	Repetition Repetition
	Children   int
	Logical    Logical
}

// RowGroup holds one chunk for each leaf column.
type RowGroup struct {
	Rows   int64
	Chunks []Chunk
}

// Chunk describes the pages of one leaf column in one row group.
type Chunk struct {
	Type                         Type
	Codec                        int
	Entries                      int64 // values, nulls and empty lists
	Bytes, UncompressedBytes     int64
	DataOffset, DictionaryOffset int64
	External, Encrypted          bool
	Statistics                   Statistics
}

// Statistics are a chunk's statistics as written. An absent bound is nil, an absent count -1.
type Statistics struct {
	Min, Max             []byte
	LegacyMin, LegacyMax []byte // found by signed comparison, whatever the type
	Nulls, NaNs          int64
}

// ParseFooter parses a FileMetaData structure.
func ParseFooter(data []byte) (*Footer, error) {
	t, f := &thrift{data: data, wire: wireStruct}, &Footer{}
	found := 0
	for id := range t.fields() {
		switch id {
		case 2:
			for range t.items {
				f.Schema = append(f.Schema, t.element())
			}
		case 3:
			f.Rows = t.int64()
		case 4:
			for range t.items {
				f.RowGroups = append(f.RowGroups, t.rowGroup())
			}
		case 5:
			for range t.items {
				key, value := t.keyValue()
				f.Keys, f.Values = append(f.Keys, key), append(f.Values, value)
			}
		case 6:
			f.CreatedBy = string(t.bytes())
		case 7:
			for range t.items {
				f.Orders = append(f.Orders, Order(t.variant()))
			}
		}
		found |= bit(id)
	}
	t.require(found, 2, 3, 4)
	return f, t.err
}

func bit(id int) int { return 1 << uint(id) }

func (t *thrift) require(found int, ids ...int) {
	for _, id := range ids {
		if found&bit(id) == 0 {
			t.fail(errMalformed)
		}
	}
}

// variant returns which member of a union is set.
func (t *thrift) variant() (member int) {
	for id := range t.fields() {
		member = id
	}
	return member
}

func (t *thrift) keyValue() (key, value string) {
	for id := range t.fields() {
		switch id {
		case 1:
			key = string(t.bytes())
		case 2:
			value = string(t.bytes())
		}
	}
	return key, value
}

func (t *thrift) element() Element {
	e := Element{Type: Group}
	var legacy Logical
	var scale, precision, found int
	for id := range t.fields() {
		switch id {
		case 1:
			e.Type = Type(t.int())
		case 2:
			e.Length = t.int()
		case 3:
			e.Repetition = Repetition(t.int())
		case 4:
			e.Name = string(t.bytes())
		case 5:
			e.Children = t.int()
		case 6:
			legacy = convertedType(t.int())
		case 7:
			scale = t.int()
		case 8:
			precision = t.int()
		case 10:
			e.Logical = t.logical()
		}
		found |= bit(id)
	}
	t.require(found, 4)
	if e.Logical.Kind == None || e.Logical.Kind == Other && legacy.Kind != None {
		e.Logical = legacy
		e.Logical.Scale, e.Logical.Precision = scale, precision
	}
	return e
}

func (t *thrift) rowGroup() (g RowGroup) {
	found := 0
	for id := range t.fields() {
		switch id {
		case 1:
			for range t.items {
				g.Chunks = append(g.Chunks, t.chunk())
			}
		case 3:
			g.Rows = t.int64()
		}
		found |= bit(id)
	}
	t.require(found, 1, 3)
	return g
}

func (t *thrift) chunk() Chunk {
	c := Chunk{Statistics: Statistics{Nulls: -1, NaNs: -1}}
	found := 0
	for id := range t.fields() {
		switch id {
		case 1:
			c.External = len(t.bytes()) > 0
		case 3:
			t.chunkMetadata(&c)
		case 8, 9:
			c.Encrypted = true
		}
		found |= bit(id)
	}
	if !c.Encrypted {
		t.require(found, 3)
	}
	return c
}

func (t *thrift) chunkMetadata(c *Chunk) {
	found := 0
	for id := range t.fields() {
		switch id {
		case 1:
			c.Type = Type(t.int())
		case 4:
			c.Codec = t.int()
		case 5:
			c.Entries = t.int64()
		case 6:
			c.UncompressedBytes = t.int64()
		case 7:
			c.Bytes = t.int64()
		case 9:
			c.DataOffset = t.int64()
		case 11:
			c.DictionaryOffset = t.int64()
		case 12:
			t.statistics(&c.Statistics)
		}
		found |= bit(id)
	}
	t.require(found, 1, 4, 5, 6, 7, 9)
}

func (t *thrift) statistics(s *Statistics) {
	for id := range t.fields() {
		switch id {
		case 1:
			s.LegacyMax = t.bytes()
		case 2:
			s.LegacyMin = t.bytes()
		case 3:
			s.Nulls = t.int64()
		case 5:
			s.Max = t.bytes()
		case 6:
			s.Min = t.bytes()
		case 9:
			s.NaNs = t.int64()
		}
	}
}
