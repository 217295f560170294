package transform_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/array/arreflect"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/transform"
)

type caption struct {
	Text string `arrow:"caption"`
}

// show calls a transform as a worker would, and prints the rows that it returns.
func show(f transform.Func, captions ...string) {
	type row struct {
		Text string `arrow:"caption"`
		ID   uint64 `arrow:"__source_row_id"`
	}
	rows := make([]row, len(captions))
	for i, text := range captions {
		rows[i] = row{text, uint64(i)}
	}
	batch, err := arreflect.RecordFromSlice(rows, nil)
	if err != nil {
		log.Fatal(err)
	}
	result, err := f(context.Background(), batch)
	batch.Release()
	if err != nil {
		log.Fatal(err)
	}
	defer result.Release()
	for i, column := range result.Columns() {
		fmt.Println(result.ColumnName(i), column)
	}
}

func ExampleFunc() {
	schema := arrow.NewSchema([]arrow.Field{{Name: "bytes", Type: arrow.PrimitiveTypes.Int64}}, nil)
	measure := transform.Func(func(_ context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		captions := batch.Column(0).(*array.String) // The step's inputs come first, in order.
		builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
		defer builder.Release()
		for i := range captions.Len() {
			builder.Field(0).(*array.Int64Builder).Append(int64(captions.ValueLen(i)))
		}
		return builder.NewRecordBatch(), nil
	})
	show(measure, "two cats", "bread")
	// Output: bytes [8 5]
}

func ExampleRows() {
	type count struct {
		Words int32 `arrow:"words"`
	}
	countWords := transform.Rows(func(_ context.Context, row caption) (count, error) {
		if row.Text == "" {
			return count{}, transform.ErrDrop
		}
		return count{int32(len(strings.Fields(row.Text)))}, nil
	})
	show(countWords, "two cats", "", "bread")
	// Output:
	// words [2 1]
	// __source_row_id [0 2]
}

func ExampleExpand() {
	type token struct {
		Word string `arrow:"word"`
	}
	split := transform.Expand(func(_ context.Context, row caption) (tokens []token, _ error) {
		for word := range strings.FieldsSeq(row.Text) {
			tokens = append(tokens, token{word})
		}
		return tokens, nil
	})
	show(split, "two cats", "bread")
	// Output:
	// word ["two" "cats" "bread"]
	// __source_row_id [0 0 1]
}

func ExampleSetup() {
	prefix := transform.Setup(func(_ context.Context, config transform.Config) (transform.Func, error) {
		var params struct {
			Prefix string `json:"prefix"`
		}
		if err := config.DecodeParams(&params); err != nil {
			return nil, err
		}
		// A model would be loaded here.
		return transform.Rows(func(_ context.Context, row caption) (caption, error) {
			return caption{params.Prefix + row.Text}, nil
		}), nil
	})
	f, err := prefix(context.Background(), transform.Config{Params: []byte(`{"prefix": "a photo of "}`)})
	if err != nil {
		log.Fatal(err)
	}
	show(f, "bread")
	// Output:
	// caption ["a photo of bread"]
	// __source_row_id [0]
}
