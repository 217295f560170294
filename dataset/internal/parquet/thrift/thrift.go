package thrift

import (
	"encoding/binary"
	"errors"
	"iter"
)

// ErrShort means that the bytes end inside a structure.
var ErrShort = errors.New("the metadata is cut short")

var errMalformed = errors.New("the metadata is malformed")

// Wire types of Thrift's compact protocol.
const (
	wireTrue = iota + 1
	wireFalse
	wireByte
	wireI16
	wireI32
	wireI64
	wireDouble
	wireBinary
	wireList
	wireSet
	wireMap
	wireStruct
	wireUUID
)

const maxThriftDepth = 32

// thrift reads the compact protocol in place. Unlike generated code it allocates nothing
// on the word of a length, which in a damaged file may be anything. The first error sticks.
type thrift struct {
	data   []byte
	wire   byte // type of the value that comes next; 0 once it has been read
	inList bool // booleans take a byte in lists, and none as fields
	depth  int
	err    error
}

func (t *thrift) fail(err error) {
	if t.err == nil {
		t.err = err
	}
	t.data = nil
}

func (t *thrift) next(n uint64) []byte {
	if n > uint64(len(t.data)) {
		t.fail(ErrShort)
		return nil
	}
	taken := t.data[:n:n]
	t.data = t.data[n:]
	return taken
}

func (t *thrift) byte() byte {
	if b := t.next(1); b != nil {
		return b[0]
	}
	return 0
}

func (t *thrift) uvarint() uint64 {
	v, n := binary.Uvarint(t.data)
	switch {
	case n == 0:
		t.fail(ErrShort)
	case n < 0:
		t.fail(errMalformed)
	default:
		t.data = t.data[n:]
	}
	return v
}

func (t *thrift) varint() int64 {
	v := t.uvarint()
	return int64(v>>1) ^ -int64(v&1)
}

// expect claims the next value, whose wire type must lie between the two given.
func (t *thrift) expect(first, last byte) byte {
	wire := t.wire
	if wire < first || wire > last {
		t.fail(errMalformed)
	}
	t.wire = 0
	return wire
}

func (t *thrift) int64() int64 {
	if t.expect(wireByte, wireI64) == wireByte {
		return int64(int8(t.byte()))
	}
	return t.varint()
}

// int reads a value of at most 32 bits.
func (t *thrift) int() int {
	v := t.int64()
	if v != int64(int32(v)) {
		t.fail(errMalformed)
	}
	return int(v)
}

func (t *thrift) bool() bool {
	wire := t.expect(wireTrue, wireFalse)
	if t.inList {
		wire = t.byte()
	}
	return wire == wireTrue
}

func (t *thrift) bytes() []byte {
	t.expect(wireBinary, wireBinary)
	return t.next(t.uvarint())
}

// fields yields the ID of each field of a struct, and skips those that the loop does not read.
func (t *thrift) fields() iter.Seq[int] {
	return func(yield func(int) bool) {
		t.expect(wireStruct, wireStruct)
		for id := 0; t.err == nil; {
			header := t.byte()
			if header == 0 {
				return
			}
			if id += int(header >> 4); header>>4 == 0 {
				id = int(t.varint())
			}
			if t.wire, t.inList = header&15, false; t.wire == 0 {
				t.fail(errMalformed)
			}
			if !yield(id) {
				return
			}
			t.skip()
		}
	}
}

// items runs once for each item of a list, and skips those that the loop does not read.
func (t *thrift) items(yield func() bool) {
	t.expect(wireList, wireSet)
	header := t.byte()
	count := uint64(header >> 4)
	if count == 15 {
		count = t.uvarint()
	}
	if count > 0 && header&15 == 0 {
		t.fail(errMalformed)
	}
	for ; count > 0 && t.err == nil; count-- {
		t.wire, t.inList = header&15, true
		if !yield() {
			return
		}
		t.skip()
	}
}

func (t *thrift) skip() {
	if t.depth++; t.depth > maxThriftDepth {
		t.fail(errMalformed)
	}
	switch t.wire {
	case 0:
	case wireTrue, wireFalse:
		t.bool()
	case wireByte, wireI16, wireI32, wireI64:
		t.int64()
	case wireDouble:
		t.next(8)
	case wireUUID:
		t.next(16)
	case wireBinary:
		t.bytes()
	case wireList, wireSet:
		t.items(func() bool { return true })
	case wireStruct:
		t.fields()(func(int) bool { return true })
	default: // Parquet has no maps.
		t.fail(errMalformed)
	}
	t.wire = 0
	t.depth--
}
