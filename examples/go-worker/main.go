// Command go-worker serves the default task queue with a transform written in Go.
package main

import (
	"context"
	"log"
	"strings"

	"github.com/lanceflow/lanceflow/transform"
	"github.com/lanceflow/lanceflow/worker"
)

type caption struct {
	Text string `arrow:"caption"`
}

type wordCount struct {
	Words int32 `arrow:"words"`
}

func countWords(_ context.Context, row caption) (wordCount, error) {
	return wordCount{int32(len(strings.Fields(row.Text)))}, nil
}

func main() {
	transforms := transform.Registry{"count_words": transform.Rows(countWords)}
	if err := worker.Run(context.Background(), worker.Options{Transforms: transforms}); err != nil {
		log.Fatal(err)
	}
}
