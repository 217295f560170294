package expr_test

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/scalar"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

func knownTexts(t testing.TB) (texts []string) {
	for _, c := range append(readCases(t, "values.txt"), readCases(t, "mistakes.txt")...) {
		texts = append(texts, c[0])
	}
	return texts
}

// checkAnyText requires that what parses also prints and parses back, that nothing panics,
// and that bounds made from one row never rule that row out. It reports whether the text ran.
func checkAnyText(t *testing.T, text string, batch arrow.RecordBatch) bool {
	defer func() {
		if problem := recover(); problem != nil {
			t.Log(text)
			panic(problem)
		}
	}()
	e, err := expr.Parse(text)
	if err != nil {
		return false
	}
	asJSON, err := json.Marshal(e)
	require.NoError(t, err)
	require.Equal(t, e.String(), parse(t, e.String()).String(), text)
	require.Equal(t, e.String(), parse(t, string(asJSON)).String(), text)
	program, err := expr.Bind(e, batch.Schema())
	if err != nil {
		return false
	}
	result, err := program.Eval(t.Context(), nil, batch)
	if err != nil {
		return false
	}
	require.True(t, arrow.TypeEqual(program.Type(), result.DataType()), text)
	for row := range result.Len() {
		holds := expr.Not(expr.IsNull(e))
		if result.IsNull(row) || result.DataType().ID() == arrow.NULL {
			holds = expr.IsNull(e)
		} else if mask, ok := result.(*array.Boolean); ok {
			holds = expr.Eq(e, expr.Scalar(mask.Value(row)))
		}
		filter, err := expr.BindFilter(holds, batch.Schema())
		if err != nil { // one level too deep
			return true
		}
		for _, constant := range []bool{false, true} {
			require.True(t, filter.MightMatch(func(path []string) (expr.Bounds, bool) {
				column := batch.Column(batch.Schema().FieldIndices(path[0])[0])
				if _, nested := column.DataType().(arrow.NestedType); nested {
					return expr.Bounds{}, false
				}
				value, err := scalar.GetScalar(column, row)
				bounds := expr.Bounds{Min: value, Max: value, MayHaveNull: !value.IsValid(), MayHaveValue: value.IsValid(), Constant: constant}
				bounds.MayHaveNaN = column.ValueStr(row) == "NaN"
				return bounds, err == nil
			}), "%s in row %d", holds, row)
		}
	}
	return true
}

func FuzzExpression(f *testing.F) {
	for _, text := range knownTexts(f) {
		f.Add(text)
	}
	batch := sampleBatch(f)
	f.Fuzz(func(t *testing.T, text string) { checkAnyText(t, text, batch) })
}

// Swapping operands and tokens between known expressions tries every operation on every type.
func TestMutatedExpressions(t *testing.T) {
	testenv.Slow(t)
	batch, rng := sampleBatch(t), rand.New(rand.NewPCG(7, 7))
	operands := []string{"NULL", "0", "-1", "0.5", "1e300", "1e-300", "18446744073709551615", "''", "'2025-01-01'", "X'ff'", "TRUE", "INTERVAL '1 ms'"}
	for _, field := range batch.Schema().Fields() {
		operands = append(operands, expr.Field(field.Name).String())
	}
	texts, token := knownTexts(t), regexp.MustCompile("'[^']*'|`[^`]*`|\"[^\"]*\"|[\\w.]+|[<>=!|:]+|\\S")
	tokens := token.FindAllString(strings.Join(texts, " "), -1)
	ran := 0
	for range 40_000 {
		text := token.ReplaceAllStringFunc(pick(rng, texts...), func(old string) string {
			isOperand := slices.Contains(operands, old) || strings.ContainsAny(old[:1], "'0123456789")
			switch chance := rng.IntN(24); {
			case isOperand && chance < 10:
				return pick(rng, operands...)
			case isOperand && chance < 13:
				return "(" + pick(rng, texts...) + ")"
			case chance == 23:
				return pick(rng, tokens...)
			}
			return old
		})
		if checkAnyText(t, text, batch) {
			ran++
		}
	}
	require.Greater(t, ran, 5000)
}
