package cli

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
)

//go:embed demo.yaml
var demoPipeline []byte

const (
	demoFilesPerYear = 2
	demoRowsPerFile  = 10_000
	demoDimensions   = 8
)

var demoSchema = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64},
	{Name: "caption", Type: arrow.BinaryTypes.String},
	{Name: "score", Type: arrow.PrimitiveTypes.Float64},
	{Name: "embedding", Type: arrow.FixedSizeListOf(demoDimensions, arrow.PrimitiveTypes.Float32)},
}, nil)

// writeDemo fills dir and returns the path of the pipeline file. It replaces nothing that it did not make.
func writeDemo(dir string) (string, error) {
	path := filepath.Join(dir, "pipeline.yaml")
	switch existing, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist):
		if taken, _ := fs.Glob(os.DirFS(filepath.Clean(dir)), "photos*"); len(taken) > 0 {
			return "", fmt.Errorf("%s is not the demo's; give the demo another folder", filepath.Join(dir, taken[0]))
		}
	case err != nil:
		return "", err
	case !bytes.Equal(existing, demoPipeline):
		return "", fmt.Errorf("%s is not the demo's, or has been edited; run it with lanceflow run, or give the demo another folder", path)
	}
	if err := writeWithFolders(path, demoPipeline); err != nil {
		return "", err
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for file := range 3 * demoFilesPerYear {
		data, err := demoPhotos(rng, int64(file*demoRowsPerFile))
		if err != nil {
			return "", err
		}
		name := fmt.Sprintf("year=%d/part-%d.parquet", 2024+file/demoFilesPerYear, file%demoFilesPerYear)
		if err := writeWithFolders(filepath.Join(dir, "photos", name), data); err != nil {
			return "", err
		}
	}
	return path, nil
}

func writeWithFolders(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o666)
}

func demoPhotos(rng *rand.Rand, firstID int64) ([]byte, error) {
	pick := func(words ...string) string { return words[rng.IntN(len(words))] }
	rows := array.NewRecordBuilder(memory.DefaultAllocator, demoSchema)
	defer rows.Release()
	for id := firstID; id < firstID+demoRowsPerFile; id++ {
		rows.Field(0).(*array.Int64Builder).Append(id)
		rows.Field(1).(*array.StringBuilder).Append(fmt.Sprintf("a %s %s %s", pick("red", "small", "wooden", "broken"),
			pick("boat", "bicycle", "lighthouse", "kite"), pick("at dawn", "in the rain", "by a café", "on a hill")))
		rows.Field(2).(*array.Float64Builder).Append(float64(rng.IntN(1000)) / 1000)
		embeddings := rows.Field(3).(*array.FixedSizeListBuilder)
		embeddings.Append(true)
		for range demoDimensions {
			embeddings.ValueBuilder().(*array.Float32Builder).Append(rng.Float32())
		}
	}
	batch := rows.NewRecordBatch()
	defer batch.Release()
	table := array.NewTableFromRecords(demoSchema, []arrow.RecordBatch{batch})
	defer table.Release()
	var file bytes.Buffer
	err := pqarrow.WriteTable(table, &file, demoRowsPerFile/2, nil, pqarrow.NewArrowWriterProperties(pqarrow.WithStoreSchema()))
	return file.Bytes(), err
}
