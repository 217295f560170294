package steps

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/chunker"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

// This file is the chunk step. Its batches are bounded, since one row may give thousands, each with all its other columns.
const splitRows, splitBytes = 8192, 8 << 20

func (o *op) compileChunk(c *pipeline.Chunk, in *arrow.Schema) error {
	found, err := fieldsNamed(in, []string{c.Column})
	if err != nil {
		return err
	}
	values := found[0].Type
	if dictionary, ok := values.(*arrow.DictionaryType); ok {
		values = dictionary.ValueType
	}
	if !slices.Contains([]arrow.Type{arrow.STRING, arrow.LARGE_STRING, arrow.STRING_VIEW, arrow.NULL}, values.ID()) {
		return fmt.Errorf("column %q is %s, not text; put a step before it, such as with_columns: [\"CAST(%[1]s AS string) AS text\"]",
			c.Column, arrowx.FormatType(found[0].Type))
	}
	o.chunking, o.reads = c, []string{c.Column}
	o.create(arrow.Field{Name: c.Column, Type: arrow.BinaryTypes.String, Nullable: true})
	for _, name := range spec.ChunkColumns() {
		if in.HasField(name) {
			return fmt.Errorf("it adds the column %q, which the rows have already; rename or drop that first", name)
		}
		o.create(arrow.Field{Name: name, Type: arrow.PrimitiveTypes.Int32, Nullable: true})
	}
	return nil
}

// splitter returns the receiver for a chunk step.
func (r *run) splitter(o *op, next receiver) receiver {
	schema := r.schemaOf(o.fields)
	carried := arrow.NewSchema(slices.DeleteFunc(schema.Fields(), func(f arrow.Field) bool { return slices.Contains(o.creates, f.Name) }), nil)
	return func(c chunk) error {
		if c.rows == nil {
			return next(c)
		}
		cast, err := arrowx.Cast(r.Allocator, column(c.rows, o.chunking.Column), arrow.BinaryTypes.LargeString)
		if err != nil {
			return failure.BadInput.Errorf("%s: %w", o.label, err)
		}
		defer cast.Release()
		texts, out := cast.(*array.LargeString), &splitBatch{op: o, run: r, schema: schema, carried: project(c.rows, carried)}
		defer out.carried.Release()
		for row := range texts.Len() {
			if texts.IsNull(row) {
				continue
			} else if text := texts.Value(row); len(text) > math.MaxInt32 || !utf8.ValidString(text) {
				return failure.BadInput.Errorf("%s: column %q has a value that is not UTF-8 text of less than 2 GiB", o.label, o.chunking.Column)
			}
			carriedBytes := arrowx.RowBytes(out.carried, row, 1)
			for index, part := range chunker.Split(texts.Value(row), o.chunking.Size, o.chunking.Overlap) {
				size := carriedBytes + int64(len(part.Text))
				if len(out.rows) == splitRows || len(out.rows) > 0 && out.size+size > splitBytes {
					var through uint64 // Without a map there are no positions, and progress waits for the last batch.
					if len(r.mappers) > 0 {
						through = min(positions(c.rows)[row], c.through)
					}
					if err := cmp.Or(context.Cause(r.ctx), out.passTo(next, through)); err != nil {
						return err
					}
				}
				out.add(row, index, part, size)
			}
		}
		return out.passTo(next, c.through)
	}
}

// splitBatch gathers chunks of text, with the rows of carried that they come from.
type splitBatch struct {
	*op
	run     *run
	schema  *arrow.Schema
	carried arrow.RecordBatch

	rows    []int32
	texts   []string
	numbers [3][]int32 // as in [spec.ChunkColumns]
	size    int64
}

func (b *splitBatch) add(row, index int, part chunker.Chunk, size int64) {
	b.rows, b.texts, b.size = append(b.rows, int32(row)), append(b.texts, part.Text), b.size+size
	for i, number := range [3]int{index, part.Start, part.End} {
		b.numbers[i] = append(b.numbers[i], int32(number))
	}
}

// passTo hands on what has been gathered, and starts anew.
func (b *splitBatch) passTo(next receiver, through uint64) error {
	mem := b.run.Allocator
	rows, err := arrowx.BuildBatch(b.schema, int64(len(b.rows)), func(i int) (arrow.Array, error) {
		name := b.schema.Field(i).Name
		if name == b.chunking.Column {
			texts := array.NewStringBuilder(mem)
			defer texts.Release()
			texts.AppendValues(b.texts, nil)
			return texts.NewArray(), nil
		} else if at := slices.Index(spec.ChunkColumns(), name); at >= 0 {
			numbers := array.NewInt32Builder(mem)
			defer numbers.Release()
			numbers.AppendValues(b.numbers[at], nil)
			return numbers.NewArray(), nil
		}
		return arrowx.Take(mem, column(b.carried, name), b.rows)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", b.label, err)
	}
	b.rows, b.texts, b.numbers, b.size = b.rows[:0], b.texts[:0], [3][]int32{}, 0
	return pass(next, rows, through)
}
