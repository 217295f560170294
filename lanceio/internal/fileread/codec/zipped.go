package codec

import (
	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// FixedValues appends the n values that fill data.
type FixedValues func(dst *builder.Vector, data []byte, n int)

// VariableValue appends the value in data.
type VariableValue func(dst *builder.Vector, data []byte) error

// ForFixedValues returns the decoder of full-zip values that all have one width, and that width in bytes.
func ForFixedValues(encoding *filepb.CompressiveEncoding, like *builder.Vector) (FixedValues, int, error) {
	switch e := encoding.GetCompression().(type) {
	case *filepb.CompressiveEncoding_PackedStruct:
		_, err := packedStruct(e.PackedStruct, like)
		return (*builder.Vector).AppendPacked, like.PackedWidth(), err
	case *filepb.CompressiveEncoding_Flat, *filepb.CompressiveEncoding_FixedSizeList, *filepb.CompressiveEncoding_Constant:
		return zippedList(encoding, like)
	}
	return nil, 0, unsupported(encoding, like)
}

// zippedList reads values inside any number of fixed-size lists. Each row holds a bitmap for
// every level that has validity, padded to whole bytes, and then the items.
func zippedList(encoding *filepb.CompressiveEncoding, like *builder.Vector) (FixedValues, int, error) {
	var hasValidity []bool
	bitmapBytes, count := 0, 1
	for e := encoding.GetFixedSizeList(); e != nil; e = encoding.GetFixedSizeList() {
		if like.Kind != builder.FixedList || e.GetItemsPerValue() != uint64(like.Width) {
			return nil, 0, fault.Damaged("a page of lists of %d items is in a column of %s", e.GetItemsPerValue(), like.Type)
		}
		count *= like.Width
		hasValidity = append(hasValidity, e.GetHasValidity())
		if e.GetHasValidity() {
			bitmapBytes += (count + 7) / 8
		}
		encoding, like = e.GetValues(), like.Children[0]
	}
	items, itemBytes, err := zippedItems(encoding, like, count)
	if err != nil {
		return nil, 0, err
	}
	width := bitmapBytes + itemBytes
	appendRows := func(dst *builder.Vector, data []byte, n int) {
		for range hasValidity {
			dst.Len += n
			dst, n = dst.Children[0], n*dst.Width
		}
		items(dst, data, n)
	}
	if bitmapBytes == 0 {
		return appendRows, width, nil
	}
	return func(dst *builder.Vector, data []byte, n int) {
		for i := range n {
			row := data[i*width:][:width]
			appendRows(dst, row[bitmapBytes:], 1)
			level, count := dst, 1
			for _, has := range hasValidity {
				level, count = level.Children[0], count*level.Width
				if has {
					bitmap.Unpack(level.Validity(count), row, 0)
					row = row[(count+7)/8:]
				}
			}
		}
	}, width, nil
}

// zippedItems returns the decoder of the innermost items, and the bytes that count of them take.
func zippedItems(encoding *filepb.CompressiveEncoding, like *builder.Vector, count int) (FixedValues, int, error) {
	if constant := encoding.GetConstant(); constant != nil && constant.Value == nil {
		return func(dst *builder.Vector, _ []byte, n int) {
			// Early writers put the null constant in place of a list whose items are all null.
			if dst.Kind == builder.FixedList {
				dst.Len += n
				dst, n = dst.Children[0], n*dst.Width
			}
			dst.AppendNulls(n)
		}, 0, nil
	}
	bits, err := flatBits(encoding)
	switch {
	case err != nil:
		return nil, 0, err
	case like.Kind == builder.Bool && bits == 1 && count%8 == 0:
		return func(dst *builder.Vector, data []byte, n int) { bitmap.Unpack(dst.Extend(n), data, 0) }, count / 8, nil
	case like.Kind == builder.Bool && bits == 8:
		return func(dst *builder.Vector, data []byte, n int) {
			for i, out := 0, dst.Extend(n); i < n; i++ {
				out[i] = min(data[i], 1)
			}
		}, count, nil
	}
	return func(dst *builder.Vector, data []byte, n int) { copy(dst.Extend(n), data) }, count * like.PlainWidth(), checkBits(bits, like)
}

// ForVariableValues returns the decoder of full-zip values that each have a length.
func ForVariableValues(encoding *filepb.CompressiveEncoding, like *builder.Vector, ceiling int64) (VariableValue, error) {
	if e := encoding.GetVariablePackedStruct(); e != nil {
		return zippedStruct(e, like, ceiling)
	}
	if e := encoding.GetGeneral(); e != nil && e.GetValues().GetGeneral() == nil {
		inflater, err := NewInflater(e.GetCompression().GetScheme(), ceiling)
		if err != nil {
			return nil, err
		}
		inner, err := ForVariableValues(e.GetValues(), like, ceiling)
		return func(dst *builder.Vector, data []byte) error {
			data, err := inflater.Inflate(data)
			if err != nil {
				return err
			}
			return inner(dst, data)
		}, err
	}
	t, _, err := text(encoding, like)
	return func(dst *builder.Vector, data []byte) error {
		ends := dst.ExtendOffsets(1)
		ends[0] = int64(len(data))
		return t.Append(dst, data, ends)
	}, err
}

// ForFSSTValues returns the Text of full-zip values that are FSST codes, which are best expanded many at once.
func ForFSSTValues(encoding *filepb.CompressiveEncoding, like *builder.Vector) (Text, error) {
	t, _, err := text(encoding, like)
	return t, err
}

// CutValue splits data after a value that begins with its length.
func CutValue(data []byte, lengthBytes int) (value, rest []byte, err error) {
	if len(data) < lengthBytes || Word(data, lengthBytes) > uint64(len(data)-lengthBytes) {
		return nil, nil, errShort
	}
	end := lengthBytes + int(Word(data, lengthBytes))
	return data[lengthBytes:end], data[end:], nil
}

type zippedField struct {
	fixed    FixedValues
	variable VariableValue
	width    int // of the value, or of its length
}

func zippedStruct(e *filepb.VariablePackedStruct, like *builder.Vector, ceiling int64) (VariableValue, error) {
	if like.Kind != builder.Struct || len(e.GetFields()) != len(like.Stored) {
		return nil, fault.Damaged("a page of structs with %d fields is in a column of %s", len(e.GetFields()), like.Type)
	}
	fields := make([]zippedField, len(like.Stored))
	for i, stored := range e.GetFields() {
		var err error
		if field := &fields[i]; isWord(stored.GetBitsPerLength()) {
			field.width = int(stored.GetBitsPerLength() / 8)
			field.variable, err = ForVariableValues(stored.GetValue(), like.Stored[i], ceiling)
		} else {
			field.fixed, field.width, err = ForFixedValues(stored.GetValue(), like.Stored[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return func(dst *builder.Vector, data []byte) error {
		dst.Len++
		for i, field := range fields {
			if field.fixed != nil {
				if len(data) < field.width {
					return errShort
				}
				field.fixed(dst.Stored[i], data[:field.width], 1)
				data = data[field.width:]
				continue
			}
			value, rest, err := CutValue(data, field.width)
			if err != nil {
				return err
			}
			if err := field.variable(dst.Stored[i], value); err != nil {
				return err
			}
			data = rest
		}
		if len(data) > 0 {
			return fault.Damaged("a packed struct has %d bytes after its last field", len(data))
		}
		return nil
	}, nil
}
