package dataset_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
)

func Example() {
	ctx := context.Background()
	orders, err := dataset.Open(ctx, []string{"testdata/orders"}, dataset.Options{})
	if err != nil {
		log.Fatal(err)
	}
	filter, err := expr.Parse("year >= 2026 AND amount > 10")
	if err != nil {
		log.Fatal(err)
	}
	scanner, err := orders.Scanner(dataset.ScanOptions{Columns: []string{"item", "year"}, Filter: filter})
	if err != nil {
		log.Fatal(err)
	}
	reader := scanner.Reader(ctx)
	for reader.Next() {
		fmt.Println(reader.RecordBatch().Columns())
	}
	if err := reader.Err(); err != nil {
		log.Fatal(err)
	}
	reader.Release()
	fmt.Println("files pruned:", reader.Stats().FragmentsPruned)
	// Output:
	// [["desk" "lamp"] [2026 2026]]
	// files pruned: 1
}

func ExampleScanner_Plan() {
	ctx := context.Background()
	orders, err := dataset.Open(ctx, []string{"testdata/orders/*/*.csv"}, dataset.Options{})
	if err != nil {
		log.Fatal(err)
	}
	scanner, err := orders.Scanner(dataset.ScanOptions{MaxRows: 4})
	if err != nil {
		log.Fatal(err)
	}
	planned, err := scanner.Plan(ctx, dataset.ShardOptions{NumShards: 2})
	if err != nil {
		log.Fatal(err)
	}
	message, err := json.Marshal(planned)
	if err != nil {
		log.Fatal(err)
	}

	// Any process that can reach the files can read any of the shards.
	var plan dataset.Plan
	if err := json.Unmarshal(message, &plan); err != nil {
		log.Fatal(err)
	}
	for _, shard := range plan.Shards {
		reader, err := plan.Source.Read(ctx, shard, dataset.ReadOptions{})
		if err != nil {
			log.Fatal(err)
		}
		for reader.Next() {
			fmt.Println(shard.Label(), reader.RecordBatch().Column(0))
		}
		if err := reader.Err(); err != nil {
			log.Fatal(err)
		}
		reader.Release()
	}
	// Output:
	// year=2025/orders.csv ["chair" "pen"]
	// year=2026/orders.csv ["desk" "ink"]
}
