package thrift

import (
	"bytes"
	"encoding/base64"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"
	flatbuffers "github.com/google/flatbuffers/go"
)

// StoredSchemaKey is the footer's key for the Arrow schema that the data had when it was written.
const StoredSchemaKey = "ARROW:schema"

// StoredField is what the stored Arrow schema says about a field beyond what Parquet's can.
// The root has no name, and holds the schema's metadata.
type StoredField struct {
	Name         string
	Keys, Values []string
	Children     []*StoredField

	Type       arrow.Type // NULL for a type that Parquet describes in full
	Unit       arrow.TimeUnit
	Zone       string
	ListSize   int32
	KeysSorted bool

	IndexBits              int // 0 unless a dictionary
	IndexUnsigned, Ordered bool
}

var errStored = errors.New("the stored Arrow schema is malformed")

// ParseStored parses the value of StoredSchemaKey. Arrow's own parser trusts the lengths
// that it finds, and refuses the whole schema over one type that it does not know.
func ParseStored(text string) (root *StoredField, err error) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, errStored
	}
	defer func() {
		if recover() != nil { // Flatbuffers panics on an offset out of range.
			root, err = nil, errStored
		}
	}()
	data = bytes.TrimPrefix(data, []byte{0xff, 0xff, 0xff, 0xff})[4:]
	p := storedParser{budget: 64 * len(data)}
	message := flatTable{flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}}
	schema, _ := message.table(2)
	root = &StoredField{}
	p.children(root, schema, 1, 0)
	p.metadata(root, schema, 2)
	return root, nil
}

// flatTable reads fields by their position in Arrow's Schema.fbs.
type flatTable struct{ flatbuffers.Table }

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func (t flatTable) offset(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(slot(field)))
}

func (t flatTable) at(position flatbuffers.UOffsetT) flatTable {
	return flatTable{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(position)}}
}

func (t flatTable) table(field int) (flatTable, bool) {
	if offset := t.offset(field); offset != 0 {
		return t.at(t.Pos + offset), true
	}
	return flatTable{}, false
}

// storedParser limits the bytes that it produces, as tables can be shared or even form a cycle.
type storedParser struct{ budget int }

func (p *storedParser) spend(size int) {
	if p.budget -= size; p.budget < 0 {
		panic(errStored)
	}
}

func (p *storedParser) text(t flatTable, field int) string {
	offset := t.offset(field)
	if offset == 0 {
		return ""
	}
	text := t.ByteVector(t.Pos + offset)
	p.spend(len(text))
	return string(text)
}

func (p *storedParser) each(t flatTable, field int, visit func(flatTable)) {
	if offset := t.offset(field); offset != 0 {
		for i := range t.VectorLen(offset) {
			p.spend(128)
			visit(t.at(t.Vector(offset) + flatbuffers.UOffsetT(4*i)))
		}
	}
}

func (p *storedParser) metadata(f *StoredField, t flatTable, field int) {
	p.each(t, field, func(pair flatTable) {
		f.Keys, f.Values = append(f.Keys, p.text(pair, 0)), append(f.Values, p.text(pair, 1))
	})
}

func (p *storedParser) children(parent *StoredField, t flatTable, field, depth int) {
	if depth > 1000 {
		panic(errStored)
	}
	p.each(t, field, func(child flatTable) {
		f := &StoredField{Name: p.text(child, 0)}
		if details, ok := child.table(3); ok {
			p.details(f, child.GetByteSlot(slot(2), 0), details)
		}
		if dictionary, ok := child.table(4); ok {
			f.IndexBits, f.Ordered = 32, dictionary.GetBoolSlot(slot(2), false)
			if index, ok := dictionary.table(1); ok {
				f.IndexBits, f.IndexUnsigned = int(index.GetInt32Slot(slot(0), 0)), !index.GetBoolSlot(slot(1), false)
			}
		}
		p.children(f, child, 5, depth+1)
		p.metadata(f, child, 6)
		parent.Children = append(parent.Children, f)
	})
}

// details reads a member of the Type union.
func (p *storedParser) details(f *StoredField, member byte, t flatTable) {
	switch member {
	case 7:
		if t.GetInt32Slot(slot(2), 128) == 256 {
			f.Type = arrow.DECIMAL256
		}
	case 10:
		f.Type, f.Zone = arrow.TIMESTAMP, p.text(t, 1)
	case 16:
		f.Type, f.ListSize = arrow.FIXED_SIZE_LIST, t.GetInt32Slot(slot(0), 0)
	case 17:
		f.Type, f.KeysSorted = arrow.MAP, t.GetBoolSlot(slot(0), false)
	case 18:
		f.Type, f.Unit = arrow.DURATION, arrow.TimeUnit(t.GetInt16Slot(slot(0), int16(arrow.Millisecond)))
	case 19:
		f.Type = arrow.LARGE_BINARY
	case 20:
		f.Type = arrow.LARGE_STRING
	case 21, 26:
		f.Type = arrow.LARGE_LIST
	}
	if f.ListSize < 0 || f.Unit < arrow.Second || f.Unit > arrow.Nanosecond {
		panic(errStored)
	}
}
