package lanceio_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/lanceio"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

var captions = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64},
	{Name: "caption", Type: arrow.BinaryTypes.String, Nullable: true},
}, nil)

// jsonRows stands for any source of Arrow batches.
func jsonRows(schema *arrow.Schema, lines string) array.RecordReader {
	return array.NewJSONReader(strings.NewReader(lines), schema, array.WithChunk(1024))
}

func printRows(rows array.RecordReader) {
	defer rows.Release()
	for rows.Next() {
		check(array.RecordToJSON(rows.RecordBatch(), os.Stdout))
	}
	check(rows.Err())
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	uri := filepath.Join(dir, "captions.lance")

	must(lanceio.Write(ctx, uri, jsonRows(captions, `{"id": 1, "caption": "a hand"}`), lanceio.Create, lanceio.WriteParams{}))
	must(lanceio.Write(ctx, uri, jsonRows(captions, `{"id": 2, "caption": "two hands"}`), lanceio.Append, lanceio.WriteParams{}))

	latest := must(lanceio.Open(ctx, uri))
	printRows(must(latest.Scan(ctx, lanceio.ScanOptions{Columns: []string{"caption"}})))
	fmt.Println("version 1 has", must(lanceio.Open(ctx, uri, lanceio.AtVersion(1))).NumRows(), "row")
	// Output:
	// {"caption":"a hand"}
	// {"caption":"two hands"}
	// version 1 has 1 row
}

func ExampleWrite_addColumns() {
	ctx, uri := context.Background(), must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(uri)
	source := must(lanceio.Write(ctx, uri, jsonRows(captions, `{"id": 1} {"id": 2}`), lanceio.Create, lanceio.WriteParams{}))

	// One score for each row of a scan. Naming the version keeps them on those rows, whoever commits meanwhile.
	scores := arrow.NewSchema([]arrow.Field{{Name: "score", Type: arrow.PrimitiveTypes.Float32}}, nil)
	scored := must(lanceio.Write(ctx, uri, jsonRows(scores, `{"score": 0.5} {"score": 0.25}`), lanceio.AddColumns,
		lanceio.WriteParams{ReadVersion: source.Version(), InputColumns: []string{"caption"}}))

	printRows(must(scored.Scan(ctx, lanceio.ScanOptions{Columns: []string{"id", "score"}})))
	// Output:
	// {"id":1,"score":0.5}
	// {"id":2,"score":0.25}
}

func ExamplePlanWrite() {
	ctx, uri := context.Background(), must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(uri)

	// The coordinator plans, and stores the commit's UUID where it will find it after a crash.
	plan, commitID := must(lanceio.PlanWrite(ctx, uri, lanceio.Create, captions, lanceio.WriteParams{})), uuid.NewString()
	message := must(json.Marshal(plan))

	// Each worker writes its share, and sends back the records of its files.
	var files []lanceio.WrittenFile
	for _, share := range []string{`[{"id": 1}, {"id": 2}]`, `[{"id": 3}]`} {
		var received lanceio.WritePlan
		check(json.Unmarshal(message, &received))
		writer := must(received.NewWriter(ctx, uuid.NewString(), lanceio.WriterOptions{}))
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, captions, strings.NewReader(share))
		check(err)
		check(writer.Write(batch))
		batch.Release()
		files = append(files, must(writer.Close())...)
	}

	// A repeated commit finds the first one.
	for range 2 {
		result := must(plan.Commit(ctx, commitID, files, nil))
		fmt.Println("version", result.Version, "with", must(lanceio.Open(ctx, uri)).NumRows(), "rows")
	}
	// Output:
	// version 1 with 3 rows
	// version 1 with 3 rows
}

func ExampleNewFileWriter() {
	ctx, out := context.Background(), must(os.CreateTemp("", "*.lance"))
	defer os.Remove(out.Name())

	writer := must(lanceio.NewFileWriter(out, captions, "2.1"))
	defer writer.Abort()
	for rows := jsonRows(captions, `{"id": 1, "caption": "a hand"} {"id": 2}`); rows.Next(); {
		check(writer.Write(rows.RecordBatch()))
	}
	check(writer.Close())
	check(out.Close())

	printRows(must(must(lanceio.OpenFile(ctx, out.Name())).Scan(ctx, lanceio.ScanOptions{Offset: 1})))
	// Output: {"caption":null,"id":2}
}
