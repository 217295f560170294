package expr_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"

	"github.com/lanceflow/lanceflow/expr"
)

func Example() {
	schema := arrow.NewSchema([]arrow.Field{{Name: "amount", Type: arrow.PrimitiveTypes.Float64, Nullable: true}}, nil)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema,
		strings.NewReader(`[{"amount": 250}, {"amount": 20}, {"amount": null}]`))
	if err != nil {
		panic(err)
	}
	defer batch.Release()

	filter := expr.Gt(expr.Field("amount"), expr.Scalar(100))
	program, err := expr.BindFilter(filter, schema)
	if err != nil {
		panic(err)
	}
	mask, err := program.Eval(context.Background(), nil, batch)
	if err != nil {
		panic(err)
	}
	defer mask.Release()
	fmt.Println(filter, mask)

	// A file whose amounts are at most 99 need not be read.
	fmt.Println(program.MightMatch(func([]string) (expr.Bounds, bool) {
		return expr.Bounds{Max: scalar.NewFloat64Scalar(99), MayHaveValue: true}, true
	}))
	// Output:
	// amount > 100 [true false (null)]
	// false
}

func ExampleParse() {
	filter, err := expr.Parse(`["and", [["gte", "year", 2025], ["in", "region", ["eu", "us"]]]]`)
	if err != nil {
		panic(err)
	}
	fmt.Println(filter)
	// Output: year >= 2025 AND region IN ('eu', 'us')
}
