// Package fileread reads Lance data files of versions 2.0, 2.1 and 2.2.
//
// A file ends with its schema, each column's list of pages, two tables that locate those, and a footer:
//
//	64 bits  where the columns' metadata starts
//	64 bits  where the table of columns starts: a position and a size for each
//	64 bits  where the table of global buffers starts; the first buffer is the schema
//	32 bits  the number of global buffers
//	32 bits  the number of columns
//	16 bits  each for the major and minor version
//	"LANC"
package fileread

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

const (
	footerBytes = 40
	entryBytes  = 16
	// tailBytes is read first, in the hope that it holds all the metadata.
	tailBytes = 64 << 10
	// maxMetadataBytes bounds the schema, the table of columns and each column's metadata.
	maxMetadataBytes = 1 << 30
	maxRows          = 1 << 60
)

// File is an open data file. It is safe for concurrent use.
type File struct {
	reader  io.ReaderAt
	size    int64
	name    string
	tail    []byte
	version schema.Version
	// schema is columns with the descriptors that Blob V2 stores.
	columns, schema *schema.Schema
	rows            int64
	// metadata locates each column's metadata.
	metadata []fetch.Span
	columnOf map[int32]int32
	fieldOf  []*schema.Field // by column
}

// Open reads a file's footer and schema. Errors and blob references carry its name.
func Open(r io.ReaderAt, size int64, name string) (*File, error) {
	f := &File{reader: r, size: size, name: name}
	if err := fault.Guard(f.readFooter); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, nil
}

// Schema returns the fields as the file stores them.
func (f *File) Schema() *schema.Schema { return f.columns }

// Rows counts the rows.
func (f *File) Rows() int64 { return f.rows }

// Version returns the file's format version.
func (f *File) Version() schema.Version { return f.version }

// ColumnOf maps the ids in [File.Schema] to columns, as a manifest does for the files of a dataset.
func (f *File) ColumnOf() map[int32]int32 { return maps.Clone(f.columnOf) }

func (f *File) readFooter() (err error) {
	if f.size < footerBytes {
		return fault.Damaged("its %d bytes are too few for a Lance file", f.size)
	}
	f.tail = make([]byte, min(f.size, tailBytes))
	if err := fetch.ReadFull(f.reader, f.tail, f.size-int64(len(f.tail))); err != nil {
		return err
	}
	le, footer := binary.LittleEndian, f.tail[len(f.tail)-footerBytes:]
	if string(footer[36:]) != "LANC" {
		return failure.BadInput.Errorf(`it does not end with "LANC": it is truncated, or not a Lance file`)
	}
	if f.version, err = versionOf(le.Uint16(footer[32:]), le.Uint16(footer[34:])); err != nil {
		return err
	}
	source := f.source(context.Background())
	defer source.Close()

	if le.Uint32(footer[24:]) == 0 {
		return fault.Damaged("it has no schema")
	}
	columnTable, err := metadataSpan(source, le.Uint64(footer[8:]), entryBytes*uint64(le.Uint32(footer[28:])))
	if err != nil {
		return err
	}
	schemaEntry, err := metadataSpan(source, le.Uint64(footer[16:]), entryBytes)
	if err != nil {
		return err
	}
	tables, err := source.Load(columnTable, schemaEntry)
	if err != nil {
		return err
	}
	if f.metadata, err = readTable(source, tables.Bytes(columnTable)); err != nil {
		return err
	}
	descriptor, err := readTable(source, tables.Bytes(schemaEntry))
	if err != nil {
		return err
	}
	loaded, err := source.Load(descriptor...)
	if err != nil {
		return err
	}
	return f.readSchema(loaded.Bytes(descriptor[0]))
}

// GlobalBuffers reads those that follow the schema.
func (f *File) GlobalBuffers(ctx context.Context) (buffers [][]byte, _ error) {
	source := f.source(ctx)
	defer source.Close()
	err := fault.Guard(func() error {
		le, footer := binary.LittleEndian, f.tail[len(f.tail)-footerBytes:]
		span, err := metadataSpan(source, le.Uint64(footer[16:]), entryBytes*uint64(le.Uint32(footer[24:])))
		if err != nil {
			return err
		}
		table, err := source.Load(span)
		if err != nil {
			return err
		}
		spans, err := readTable(source, table.Bytes(span)[entryBytes:])
		if err != nil {
			return err
		}
		loaded, err := source.Load(spans...)
		for i := 0; i < len(spans) && err == nil; i++ {
			buffers = append(buffers, slices.Clone(loaded.Bytes(spans[i])))
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	return buffers, nil
}

func (f *File) source(ctx context.Context) *fetch.Source {
	return fetch.NewSource(ctx, f.reader, f.size, f.tail)
}

func versionOf(major, minor uint16) (schema.Version, error) {
	switch {
	case major == 0 && minor == 3:
		return schema.V2_0, nil
	case major == 0 && minor < 3:
		return schema.ParseVersion("0.1")
	}
	return schema.ParseVersion(fmt.Sprintf("%d.%d", major, minor))
}

func metadataSpan(source *fetch.Source, offset, size uint64) (fetch.Span, error) {
	if size > maxMetadataBytes {
		return fetch.Span{}, fault.Damaged("its metadata claims to take %d bytes", size)
	}
	return source.Span(offset, size)
}

func readTable(source *fetch.Source, table []byte) ([]fetch.Span, error) {
	spans := make([]fetch.Span, len(table)/entryBytes)
	for i := range spans {
		var err error
		entry := table[i*entryBytes:]
		if spans[i], err = metadataSpan(source, binary.LittleEndian.Uint64(entry), binary.LittleEndian.Uint64(entry[8:])); err != nil {
			return nil, err
		}
	}
	return spans, nil
}

func (f *File) readSchema(stored []byte) (err error) {
	var descriptor filepb.FileDescriptor
	if err := proto.Unmarshal(stored, &descriptor); err != nil {
		return fault.Damaged("unreadable schema: %v", err)
	}
	if descriptor.GetLength() > maxRows {
		return fault.Damaged("it claims to hold %d rows", descriptor.GetLength())
	}
	f.rows, f.columnOf = int64(descriptor.GetLength()), map[int32]int32{}
	if f.columns, err = schema.FromFileProto(descriptor.GetSchema().GetFields(), descriptor.GetSchema().GetMetadata()); err != nil {
		return err
	}
	f.schema = f.columns.Described()
	if f.numberColumns(f.schema.Fields); len(f.fieldOf) < len(f.metadata) {
		// Older writers leave a struct unpacked whose mark newer ones accept.
		for field := range f.columns.All() {
			field.DropDoubtfulPacking()
		}
		f.schema, f.columnOf, f.fieldOf = f.columns.Described(), map[int32]int32{}, nil
		f.numberColumns(f.schema.Fields)
	}
	if len(f.fieldOf) == len(f.metadata) || f.rows == 0 {
		return nil
	}
	for _, field := range f.schema.Fields {
		if err := field.Check(); err != nil {
			return err
		}
	}
	if len(f.fieldOf) < len(f.metadata) && f.version == schema.V2_0 {
		return fault.Unsupported("an early form of file version 2.0, with %d columns for %d fields,", len(f.metadata), len(f.fieldOf))
	}
	return fault.Damaged("it has %d columns where its schema needs %d", len(f.metadata), len(f.fieldOf))
}

// numberColumns gives columns to all fields in version 2.0, and later only to leaves.
// Packed structs and Blob V2 are leaves.
func (f *File) numberColumns(fields []*schema.Field) {
	for _, field := range fields {
		leaf := len(field.Children) == 0 || field.IsPacked() || field.Type.ID() == arrow.STRUCT && field.Unsupported != ""
		if leaf || f.version == schema.V2_0 {
			f.columnOf[field.ID] = int32(len(f.fieldOf))
			f.fieldOf = append(f.fieldOf, field)
		}
		if !leaf {
			f.numberColumns(field.Children)
		}
	}
}
