package expr_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

func BenchmarkEval(b *testing.B) {
	const rows = 16384
	rng := rand.New(rand.NewPCG(1, 1))
	texts, amounts, months := array.NewStringBuilder(memory.DefaultAllocator), array.NewFloat64Builder(memory.DefaultAllocator), array.NewInt32Builder(memory.DefaultAllocator)
	for range rows {
		text := strings.Repeat("words ", rng.IntN(70))
		if rng.IntN(6) == 0 {
			text = text[:len(text)/2] + "é" + text[len(text)/2:]
		}
		texts.Append(text)
		amounts.AppendValues([]float64{rng.Float64() * 200}, []bool{rng.IntN(10) > 0})
		months.Append(rng.Int32N(12))
	}
	batch := namedBatch([]string{"text", "amount", "month"}, texts.NewArray(), amounts.NewArray(), months.NewArray())
	for _, text := range []string{
		"length(text)", "amount > 100", "month >= 7 AND amount > 100", "amount * 2 + month", "month IN (1, 5, 9)",
		"text = 'words '", "text LIKE '%é%'", "lower(text)", "CASE WHEN amount > 100 THEN month ELSE 0 END",
	} {
		b.Run(text, func(b *testing.B) {
			program := bind(b, text, batch.Schema())
			for b.Loop() {
				result, err := program.Eval(b.Context(), arrowx.Pool, batch)
				require.NoError(b, err)
				result.Release()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/rows, "ns/row")
		})
	}
}
