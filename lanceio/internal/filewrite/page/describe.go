package page

import "github.com/lanceflow/lanceflow/lanceio/internal/filepb"

// encoding describes how values, levels or a dictionary are stored from version 2.1 on.
type encoding = *filepb.CompressiveEncoding

func flat(bits int) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_Flat{
		Flat: &filepb.Flat{BitsPerValue: uint64(bits)},
	}}
}

func variable(offsetWidth int) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_Variable{
		Variable: &filepb.Variable{Offsets: flat(8 * offsetWidth)},
	}}
}

func inlineBitpacking(bits int) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_InlineBitpacking{
		InlineBitpacking: &filepb.InlineBitpacking{UncompressedBitsPerValue: uint64(bits)},
	}}
}

func outOfLineBitpacking(bits, packedBits int) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_OutOfLineBitpacking{
		OutOfLineBitpacking: &filepb.OutOfLineBitpacking{UncompressedBitsPerValue: uint64(bits), Values: flat(packedBits)},
	}}
}

func runLengths(bits int) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_Rle{
		Rle: &filepb.Rle{Values: flat(bits), RunLengths: flat(8)},
	}}
}

func byteStreamSplit(bits int) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_ByteStreamSplit{
		ByteStreamSplit: &filepb.ByteStreamSplit{Values: flat(bits)},
	}}
}

func withSymbols(table []byte, values encoding) encoding {
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_Fsst{
		Fsst: &filepb.Fsst{SymbolTable: table, Values: values},
	}}
}

func compressed(m method, values encoding) encoding {
	scheme := filepb.CompressionScheme_COMPRESSION_ALGORITHM_ZSTD
	if m.name == "lz4" {
		scheme = filepb.CompressionScheme_COMPRESSION_ALGORITHM_LZ4
	}
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_General{
		General: &filepb.General{Compression: &filepb.BufferCompression{Scheme: scheme, Level: m.level}, Values: values},
	}}
}

// plainEncoding describes values that are stored as they are.
func plainEncoding(v *Values) encoding {
	switch {
	case v.Fields != nil && v.Variable():
		return variablePacked(v.Fields)
	case v.Fields != nil:
		packed := &filepb.PackedStruct{Values: flat(8 * v.Width)}
		for _, field := range v.Fields {
			packed.BitsPerValue = append(packed.BitsPerValue, uint64(8*field.Width))
		}
		return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_PackedStruct{PackedStruct: packed}}
	case v.Variable():
		return variable(v.OffsetWidth)
	}
	items := flat(v.itemBits())
	for depth := len(v.Dims) - 1; depth >= 0; depth-- {
		items = &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_FixedSizeList{
			FixedSizeList: &filepb.FixedSizeList{ItemsPerValue: uint64(v.Dims[depth]), HasValidity: v.hasNullItems(depth), Values: items},
		}}
	}
	return items
}

func variablePacked(fields []*Format) encoding {
	packed := &filepb.VariablePackedStruct{}
	for _, field := range fields {
		part := &filepb.VariablePackedStruct_FieldEncoding{Value: plainEncoding(&Values{Format: field})}
		if field.Variable() {
			part.Layout = &filepb.VariablePackedStruct_FieldEncoding_BitsPerLength{BitsPerLength: uint64(8 * field.OffsetWidth)}
		} else {
			part.Layout = &filepb.VariablePackedStruct_FieldEncoding_BitsPerValue{BitsPerValue: uint64(8 * field.Width)}
		}
		packed.Fields = append(packed.Fields, part)
	}
	return &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_VariablePackedStruct{VariablePackedStruct: packed}}
}
