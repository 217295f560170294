package filewrite

import (
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// writeFooter ends the file:
//
//	| schema and row count, as global buffer 0 | further global buffers | metadata of each column |
//	| (position, size) of each column's metadata | (position, size) of each global buffer |
//	| position of the first metadata, of the first table, of the second table: 8 bytes each |
//	| global buffers, columns: 4 bytes each | major, minor version: 2 bytes each | "LANC" |
func (w *Writer) writeFooter(columns []*page.Column) error {
	fields, metadata := w.schema.FileProto()
	w.out.Align()
	bufferTable, err := w.writeMessage(nil, &filepb.FileDescriptor{
		Schema: &filepb.Schema{Fields: fields, Metadata: metadata}, Length: uint64(w.rows),
	}, nil)
	if err != nil {
		return err
	}
	for _, buffer := range w.globalBuffers {
		w.out.Align()
		bufferTable = page.AppendUint(page.AppendUint(bufferTable, int(w.out.Position()), 8), len(buffer), 8)
		w.out.Append(buffer)
	}
	firstColumn := int(w.out.Position())
	var columnTable []byte
	for _, column := range columns {
		encoding, err := filepb.Direct(filepb.ColumnEncodingURL, w.columnEncoding(column))
		if err != nil {
			return err
		}
		if columnTable, err = w.writeMessage(columnTable, &filepb.ColumnMetadata{Encoding: encoding}, column.Pages); err != nil {
			return err
		}
	}
	tables := int(w.out.Position())
	major, minor := 2, int(w.version)
	if w.version == schema.V2_0 {
		major, minor = 0, 3
	}
	w.out.Append(columnTable)
	w.out.Append(bufferTable)
	w.out.Append(page.Bytes([]uint64{uint64(firstColumn), uint64(tables), uint64(tables + len(columnTable))}))
	w.out.Append(page.Bytes([]uint32{uint32(1 + len(w.globalBuffers)), uint32(len(columns))}))
	w.out.Append(page.Bytes([]uint16{uint16(major), uint16(minor)}))
	w.out.Append([]byte("LANC"))
	w.out.Flush()
	return w.out.Err()
}

// writeMessage writes a message and more of its fields, and adds their position and size to table.
func (w *Writer) writeMessage(table []byte, message proto.Message, more []byte) ([]byte, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	table = page.AppendUint(page.AppendUint(table, int(w.out.Position()), 8), len(data)+len(more), 8)
	w.out.Append(data)
	w.out.Append(more)
	return table, err
}

func (w *Writer) columnEncoding(column *page.Column) *filepb.ColumnEncoding {
	values := &filepb.ColumnEncoding{ColumnEncoding: &filepb.ColumnEncoding_Values{Values: &filepb.Empty{}}}
	if column.Blob && w.version == schema.V2_0 {
		return &filepb.ColumnEncoding{ColumnEncoding: &filepb.ColumnEncoding_Blob_{Blob: &filepb.ColumnEncoding_Blob{Inner: values}}}
	}
	return values
}
