// Package webdataset reads tars in which the adjacent members that share a name, up to its first dot, make a row.
package webdataset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

const (
	keyColumn = "__key__"

	batchRows, batchBytes = 16384, 16 << 20
	maxMemberBytes        = 1 << 30
	// So much is fetched at a time. A survey of a local file needs little more than each header.
	localSurveyBytes, localBytes, remoteSurveyBytes, remoteBytes = 2 * tarBlockBytes, 64 << 10, 1 << 20, 8 << 20
	// A survey sees this many samples, however large.
	leastSamples = 5
)

type file struct{ in format.Input }

// Open reads nothing yet.
func Open(in format.Input) (format.File, error) { return file{in}, nil }

// SampleBytes returns how much a survey may fetch of each of so many tars. A tar has no index, so only a pass over it finds every field.
func SampleBytes(tars int, isLocal bool) int64 {
	total := int64(128 << 20)
	if isLocal {
		total = 1 << 30
	}
	return max(total/int64(tars), 1<<20)
}

func typeOf(field string) arrow.DataType {
	if slices.Contains([]string{".txt", ".json", ".cls"}, path.Ext("."+field)) {
		return arrow.BinaryTypes.String
	}
	return arrow.BinaryTypes.LargeBinary
}

func (f file) Survey(ctx context.Context, options format.SurveyOptions) (layout format.Layout, _ error) {
	fetchBytes := min(remoteSurveyBytes, options.SampleBytes)
	if f.in.IsLocal {
		fetchBytes = localSurveyBytes
	}
	m, err := openMembers(f.in, fetchBytes)
	if err != nil {
		return layout, err
	}
	defer m.release()
	rows := int64(format.Unknown)
	for {
		next, err := m.next()
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return layout, err
		} else if next == nil {
			rows, layout.EstimatedRows = m.samples, m.samples
			break
		} else if next.startsSample && m.samples > leastSamples && m.stored.fetched > options.SampleBytes {
			layout.EstimatedRows = int64(float64(m.samples-1) / m.progress())
			break
		}
	}
	fields := []arrow.Field{{Name: keyColumn, Type: arrow.BinaryTypes.String, Nullable: true}}
	for _, name := range m.fields {
		fields = append(fields, arrow.Field{Name: name, Type: typeOf(name), Nullable: true})
	}
	layout.Schema, layout.Parts = arrow.NewSchema(fields, nil), []format.Part{{Span: format.Span{End: 1}, Rows: rows, Bytes: f.in.Size}}
	return layout, nil
}

func (f file) Read(_ context.Context, request format.Request) (format.Batches, error) {
	fetchBytes := max(localBytes, format.Lower(remoteBytes, request.ReadAheadBytes))
	if f.in.IsLocal {
		fetchBytes = localBytes
	}
	m, err := openMembers(f.in, fetchBytes)
	if err != nil {
		return nil, err
	}
	b := &batches{members: m, request: request, columns: map[string]column{}}
	var fields []arrow.Field
	for _, field := range request.Needed() {
		// A column of another type is a partition key, or null, unless a member proves otherwise.
		if b.columns[field.Name] = (column{dataType: field.Type}); arrow.IsBinaryLike(field.Type.ID()) || arrow.IsLargeBinaryLike(field.Type.ID()) {
			fields = append(fields, arrow.Field{Name: field.Name, Type: field.Type, Nullable: true})
		} else if field.Name == keyColumn {
			m.release()
			return nil, fmt.Errorf("%s is text: declare it as string, and CAST it in a step", keyColumn)
		}
	}
	b.builder = array.NewRecordBuilder(request.Allocator, arrow.NewSchema(fields, nil))
	for i, field := range fields {
		c := column{dataType: field.Type, isText: true}
		switch builder := b.builder.Field(i).(type) {
		case *array.StringBuilder:
			c.values = builder.BinaryBuilder
		case *array.LargeStringBuilder:
			c.values = builder.BinaryBuilder
		case *array.BinaryBuilder:
			c.values, c.isText = builder, false
		}
		b.columns[field.Name] = c
	}
	return format.Filtered(b, request), nil
}

type column struct {
	dataType arrow.DataType
	values   *array.BinaryBuilder // nil for a type that no member can fill
	isText   bool
}

type batches struct {
	*members
	request format.Request
	builder *array.RecordBuilder
	columns map[string]column
	// waiting starts the next batch.
	waiting *member
	isDone  bool
	content bytes.Buffer
}

func (b *batches) Next() (_ arrow.RecordBatch, err error) {
	rows, size := 0, int64(0)
	for !b.isDone {
		next := b.waiting
		if b.waiting = nil; next == nil {
			if next, err = b.next(); err != nil {
				return nil, err
			}
		}
		if b.isDone = next == nil; b.isDone || next.startsSample {
			for _, values := range b.builder.Fields() {
				values.AppendNulls(rows - values.Len())
			}
			if b.isDone || rows >= b.request.RowsPerBatch(batchRows) || size >= format.Lower(batchBytes, b.request.BatchBytes) {
				b.waiting = next
				break
			}
			if rows++; b.columns[keyColumn].values != nil {
				b.columns[keyColumn].values.AppendString(next.key)
			}
		}
		if err := b.take(next); err != nil {
			return nil, fmt.Errorf("member %q: %w", next.Name, err)
		}
		size += next.Size
	}
	return format.BuiltBatch(b.builder, int64(rows)), nil
}

// take appends a member's content to its column, if that is wanted.
func (b *batches) take(m *member) error {
	c, isWanted := b.columns[m.field]
	switch {
	case !isWanted:
		return b.request.CheckExtra("field", m.field)
	case c.values == nil:
		return fmt.Errorf("a field is text or binary, and the schema has %s: declare it as string, and CAST it in a step", arrowx.FormatType(c.dataType))
	case m.Size > maxMemberBytes:
		return fmt.Errorf("its %d bytes are over the limit of 1 GiB", m.Size)
	}
	// The buffer grows with what arrives, since a header may claim any size.
	b.content.Reset()
	if _, err := b.content.ReadFrom(b.Reader); errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	} else if err != nil {
		return err
	}
	if c.isText && !utf8.Valid(b.content.Bytes()) {
		return fmt.Errorf("the text is not UTF-8: declare %q as binary in a schema", m.field)
	}
	c.values.Append(b.content.Bytes())
	return nil
}

func (b *batches) Close() {
	b.release()
	b.builder.Release()
}
