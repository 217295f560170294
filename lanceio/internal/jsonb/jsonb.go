// Package jsonb converts between JSON text and the binary form in which Lance stores its JSON columns.
//
// A document is a container, and all integers in it are big-endian:
//
//	u32 kind | count    scalar (count 0, one entry), array, or object (count keys in order, then count values)
//	u32 type | length   for each entry
//	the entries' bytes  a string's text, a number's tag and value, or a nested array or object
package jsonb

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

const (
	scalarKind = 0x20000000
	objectKind = 0x40000000
	arrayKind  = 0x80000000
	countMask  = 0x1FFFFFFF
)

const (
	nullEntry = iota << 28
	stringEntry
	numberEntry
	falseEntry
	trueEntry
	containerEntry

	lengthMask = 0x0FFFFFFF
)

const (
	zeroTag  = 0x00
	intTag   = 0x40
	uintTag  = 0x50
	floatTag = 0x60
)

const maxDepth = 10_000

var errDamaged = errors.New("binary JSON is damaged, or holds a value that JSON text lacks")

// AppendText appends a document as compact JSON text.
func AppendText(text, document []byte) ([]byte, error) { return appendContainer(text, document, 0) }

func appendContainer(text, container []byte, depth int) ([]byte, error) {
	if len(container) < 4 || depth > maxDepth {
		return nil, errDamaged
	}
	header := binary.BigEndian.Uint32(container)
	count := int(header & countMask)
	var entries int
	switch header &^ countMask {
	case scalarKind:
		entries = 1
	case arrayKind:
		entries = count
	case objectKind:
		entries = 2 * count
	default:
		return nil, errDamaged
	}
	if entries > len(container)/4-1 {
		return nil, errDamaged
	}
	types, values, rest := make([]uint32, entries), make([][]byte, entries), container[4+4*entries:]
	for i := range entries {
		entry := binary.BigEndian.Uint32(container[4+4*i:])
		length := int(entry & lengthMask)
		if length > len(rest) {
			return nil, errDamaged
		}
		types[i], values[i], rest = entry&^lengthMask, rest[:length], rest[length:]
	}
	if header&^countMask == scalarKind {
		return appendValue(text, types[0], values[0], depth)
	}

	brackets, keys := "[]", entries-count
	if header&^countMask == objectKind {
		brackets = "{}"
	}
	text = append(text, brackets[0])
	for i := range count {
		if i > 0 {
			text = append(text, ',')
		}
		var err error
		if keys > 0 {
			if text, err = appendValue(text, stringEntry, values[i], depth); err != nil {
				return nil, err
			}
			text = append(text, ':')
		}
		if text, err = appendValue(text, types[keys+i], values[keys+i], depth); err != nil {
			return nil, err
		}
	}
	return append(text, brackets[1]), nil
}

func appendValue(text []byte, entryType uint32, value []byte, depth int) ([]byte, error) {
	switch entryType {
	case nullEntry:
		return append(text, "null"...), nil
	case falseEntry:
		return append(text, "false"...), nil
	case trueEntry:
		return append(text, "true"...), nil
	case numberEntry:
		return appendNumber(text, value)
	case containerEntry:
		return appendContainer(text, value, depth+1)
	case stringEntry:
		buffer := bytes.NewBuffer(text)
		encoder := json.NewEncoder(buffer)
		encoder.SetEscapeHTML(false)
		if utf8.Valid(value) && encoder.Encode(string(value)) == nil {
			return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), nil
		}
	}
	return nil, errDamaged
}

func appendNumber(text, number []byte) ([]byte, error) {
	if len(number) == 0 || len(number) > 9 {
		return nil, errDamaged
	}
	var word [8]byte
	unused := 8 * (8 - copy(word[:], number[1:]))
	bits := binary.BigEndian.Uint64(word[:])
	switch value := math.Float64frombits(bits); {
	case number[0] == zeroTag:
		return append(text, '0'), nil
	case number[0] == intTag:
		return strconv.AppendInt(text, int64(bits)>>unused, 10), nil
	case number[0] == uintTag:
		return strconv.AppendUint(text, bits>>unused, 10), nil
	case number[0] == floatTag && unused == 0:
		digits, err := json.Marshal(value)
		if !bytes.ContainsAny(digits, ".e") {
			digits = append(digits, ".0"...)
		}
		return append(text, bytes.Replace(digits, []byte("e+"), []byte("e"), 1)...), err
	}
	return nil, errDamaged
}

// AppendBinary appends JSON text as a document. Like official Lance, it sorts keys and keeps 64 bits of each number.
func AppendBinary(document, text []byte) ([]byte, error) {
	if !json.Valid(text) || !utf8.Valid(text) {
		return nil, errors.New("a value is not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	switch value.(type) {
	case []any, map[string]any:
		document, _, err := encodeValue(document, value)
		return document, err
	}
	return encodeContainer(document, scalarKind, []any{value})
}

func encodeContainer(out []byte, header uint32, values []any) ([]byte, error) {
	out = binary.BigEndian.AppendUint32(out, header)
	entries := len(out)
	out = append(out, make([]byte, 4*len(values))...)
	for i, value := range values {
		start := len(out)
		var entryType uint32
		var err error
		if out, entryType, err = encodeValue(out, value); err != nil {
			return nil, err
		}
		if len(out)-start > lengthMask {
			return nil, errors.New("a JSON value is larger than 256 MiB")
		}
		binary.BigEndian.PutUint32(out[entries+4*i:], entryType|uint32(len(out)-start))
	}
	return out, nil
}

func encodeValue(out []byte, value any) (_ []byte, entryType uint32, err error) {
	switch value := value.(type) {
	case bool:
		if value {
			return out, trueEntry, nil
		}
		return out, falseEntry, nil
	case string:
		return append(out, value...), stringEntry, nil
	case json.Number:
		out, err = encodeNumber(out, value)
		return out, numberEntry, err
	case []any:
		out, err = encodeContainer(out, arrayKind|uint32(len(value)), value)
		return out, containerEntry, err
	case map[string]any:
		entries := make([]any, 2*len(value))
		for i, key := range slices.Sorted(maps.Keys(value)) {
			entries[i], entries[len(value)+i] = key, value[key]
		}
		out, err = encodeContainer(out, objectKind|uint32(len(value)), entries)
		return out, containerEntry, err
	}
	return out, nullEntry, nil
}

func encodeNumber(out []byte, number json.Number) ([]byte, error) {
	tagged := func(tag byte, bits uint64, fits func(width int) bool) []byte {
		width := 1
		for width < 8 && !fits(8*width) {
			width *= 2
		}
		return append(append(out, tag), binary.BigEndian.AppendUint64(nil, bits)[8-width:]...)
	}
	if n, err := strconv.ParseUint(string(number), 10, 64); err == nil && n == 0 {
		return append(out, zeroTag), nil
	} else if err == nil {
		return tagged(uintTag, n, func(width int) bool { return n>>width == 0 }), nil
	}
	if n, err := number.Int64(); err == nil {
		return tagged(intTag, uint64(n), func(width int) bool { return n>>(width-1) == -1 }), nil
	}
	value, err := number.Float64()
	return binary.BigEndian.AppendUint64(append(out, floatTag), math.Float64bits(value)), err
}
