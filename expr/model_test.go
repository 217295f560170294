package expr_test

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"
)

// The model computes one row at a time. A value is nil, a bool, a string, a float64,
// a *big.Rat for any exact number or instant, or failed.
type failed struct{}

type row struct {
	values map[string]any
	// tripped says that some part failed, even if AND or OR then made it irrelevant.
	tripped bool
}

type term struct {
	sql  string
	eval func(*row) any
}

type modelColumn struct {
	name, typ, group string
	pool             []string
}

var modelColumns = []modelColumn{
	{"i8", "int8", "int", []string{"-128", "-1", "0", "3", "127"}},
	{"i32", "int32", "int", []string{"-7", "0", "1", "3", "16777217", "2147483647"}},
	{"i64", "int64", "int", []string{"-9223372036854775808", "-1", "0", "3", "9007199254740993", "9223372036854775807"}},
	{"u32", "uint32", "int", []string{"0", "3", "2147483648", "4294967295"}},
	{"u64", "uint64", "number", []string{"0", "3", "9223372036854775808", "18446744073709551615"}},
	{"f32", "float32", "float", []string{"NaN", "-Inf", "-0.0", "0", "2.5", "3", "16777216"}},
	{"f64", "float64", "float", []string{"NaN", "Inf", "-1", "-0.0", "3", "9007199254740992", "9223372036854775808", "18446744073709551616"}},
	{"d2", "decimal128(10, 2)", "number", []string{"-1.00", "0.00", "0.03", "2.50", "3.00", "300.00"}},
	{"d0", "decimal256(40, 0)", "number", []string{"-1", "3", "9007199254740993", "18446744073709551616"}},
	{"s", "string", "text", []string{"", "a", "ab", "abc", "Ab", "b%", "z", "é", "éa", "語"}},
	{"large", "large_string", "text", []string{"", "a", "abd", "ac", "É"}},
	{"dict", "dictionary<int16, string>", "text", []string{"ab", "b", "é"}},
	{"day", "date32", "time", []string{"1969-12-31", "1970-01-01", "2025-01-01", "9999-12-31"}},
	{"secs", "timestamp[s, UTC]", "time", []string{"1969-12-31T23:59:59Z", "2025-01-01T00:00:00Z", "2025-01-01T00:00:01Z", "9999-12-31T00:00:00Z"}},
	{"nanos", "timestamp[ns, Asia/Tokyo]", "time", []string{"1969-12-31T23:59:59.5Z", "1970-01-01T00:00:00Z", "2025-01-01T00:00:00.000000001Z"}},
	{"ok", "bool", "bool", []string{"true", "false"}},
}

func (c modelColumn) value(text string) any {
	switch c.group {
	case "text":
		return text
	case "bool":
		return text == "true"
	case "float":
		value, _ := strconv.ParseFloat(text, 64)
		return value
	case "time":
		moment, err := time.Parse(time.RFC3339, text)
		if err != nil {
			moment, _ = time.Parse(time.DateOnly, text)
		}
		return new(big.Rat).Add(big.NewRat(moment.Unix(), 1), big.NewRat(int64(moment.Nanosecond()), 1e9))
	}
	value, _ := new(big.Rat).SetString(text)
	return value
}

// modelBatch returns a sliced batch in which each column draws on a few of its pool's values.
func modelBatch(t *testing.T, rng *rand.Rand, n int) (arrow.RecordBatch, []row) {
	skipped := rng.IntN(10)
	rows := make([]row, skipped+n)
	for i := range rows {
		rows[i].values = map[string]any{}
	}
	var names []string
	var columns []arrow.Array
	for _, column := range modelColumns {
		cells := make([]string, len(rows))
		nulls, first, spread := pick(rng, 0, 0, 0.3, 0.3, 0.3, 1), rng.IntN(len(column.pool)), 1+rng.IntN(len(column.pool))
		for i := range rows {
			if cells[i] = "null"; rng.Float64() >= nulls {
				text := column.pool[(first+rng.IntN(spread))%len(column.pool)]
				cells[i], rows[i].values[column.name] = strconv.Quote(text), column.value(text)
			}
		}
		names, columns = append(names, column.name), append(columns, arrayOf(t, column.typ, "["+strings.Join(cells, ",")+"]"))
	}
	return namedBatch(names, columns...).NewSlice(int64(skipped), int64(len(rows))), rows[skipped:]
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// order compares two model values. It is not ordered if either is NaN.
func order(a, b any) (sign int, ordered bool) {
	switch a := a.(type) {
	case string:
		return strings.Compare(a, b.(string)), true
	case bool:
		return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)), true
	}
	x, _ := a.(float64)
	y, _ := b.(float64)
	if math.IsNaN(x) || math.IsNaN(y) {
		return 0, false
	} else if math.IsInf(x, 0) || math.IsInf(y, 0) {
		return cmp.Compare(x, y), true
	}
	exact := func(value any) *big.Rat {
		if float, ok := value.(float64); ok {
			return new(big.Rat).SetFloat64(float)
		}
		return value.(*big.Rat)
	}
	return exact(a).Cmp(exact(b)), true
}

// strict builds a term that fails where an argument does, and is otherwise null where one is.
func strict(format string, apply func(values ...any) any, args ...term) term {
	texts := make([]any, len(args))
	for i, arg := range args {
		texts[i] = arg.sql
	}
	return term{fmt.Sprintf(format, texts...), func(r *row) (result any) {
		values, hasNull := make([]any, len(args)), false
		for i, arg := range args {
			if values[i] = arg.eval(r); values[i] == (failed{}) {
				return failed{}
			}
			hasNull = hasNull || values[i] == nil
		}
		if !hasNull {
			result = apply(values...)
		}
		r.tripped = r.tripped || result == (failed{})
		return result
	}}
}

func compared(op string, a, b term) term {
	return strict("(%s "+op+" %s)", func(v ...any) any {
		sign, ordered := order(v[0], v[1])
		if op == "!=" {
			return sign != 0 || !ordered
		}
		return ordered && strings.Contains(op, "<=>"[sign+1:sign+2])
	}, a, b)
}

func joined(op string, a, b term) term {
	decisive := op == "OR"
	return term{"(" + a.sql + " " + op + " " + b.sql + ")", func(r *row) any {
		x, y := a.eval(r), b.eval(r)
		for _, strongest := range []any{decisive, failed{}, nil} {
			if x == strongest || y == strongest {
				return strongest
			}
		}
		return !decisive
	}}
}

type generator struct{ *rand.Rand }

func (g generator) column(group string) modelColumn {
	for {
		if c := pick(g.Rand, modelColumns...); c.group == group || group == "number" && (c.group == "int" || c.group == "float") {
			return c
		}
	}
}

func (g generator) literal(group string) term {
	c := g.column(group)
	text := pick(g.Rand, c.pool...)
	value := c.value(text)
	switch {
	case g.IntN(20) == 0:
		text, value = "CAST(NULL AS "+map[string]string{"text": "TEXT", "time": "DATE", "bool": "BOOL", "int": "INT", "number": "INT", "float": "DOUBLE"}[group]+")", nil
	case c.group == "float":
		text = "CAST('" + text + "' AS DOUBLE)"
	case c.group == "time":
		text = "TIMESTAMP '" + text + "'"
	case c.group == "text":
		text = "'" + text + "'"
	case text == "0.03": // beside a float it would be rounded
		text = "DECIMAL(3, 2) '0.03'"
	}
	return term{text, func(*row) any { return value }}
}

func (g generator) term(group string, depth int) term {
	switch choice := g.IntN(10); {
	case group == "bool" && depth > 0 && choice > 1:
		return g.condition(depth - 1)
	case choice == 0 && depth > 0 && (group == "int" || group == "text" || group == "bool"):
		return g.choice(group, depth-1)
	case choice < 3 && depth > 0 && group == "number":
		return pick(g.Rand, g.term("int", depth), g.floatArithmetic())
	case choice < 5 && depth > 0 && group == "int":
		return g.integer(depth - 1)
	case choice < 3 && depth > 0 && group == "text":
		return pick(g.Rand,
			strict("lower(%s)", func(v ...any) any { return strings.ToLower(v[0].(string)) }, g.term(group, depth-1)),
			strict("(%s || %s)", func(v ...any) any { return v[0].(string) + v[1].(string) }, g.term(group, depth-1), g.term(group, 0)),
			strict("substr(%s, 2)", func(v ...any) any { r := []rune(v[0].(string)); return string(r[min(len(r), 1):]) }, g.term(group, depth-1)))
	case g.IntN(3) == 0:
		return g.literal(group)
	}
	name := g.column(group).name
	return term{name, func(r *row) any { return r.values[name] }}
}

func (g generator) floatArithmetic() term {
	op := pick(g.Rand, "+", "-", "*", "/")
	return strict("(CAST(%s AS DOUBLE) "+op+" %s)", func(v ...any) any {
		x, y := v[0].(float64), v[1].(float64)
		return map[string]float64{"+": x + y, "-": x - y, "*": x * y, "/": x / y}[op]
	}, g.term("float", 0), g.term("float", 0))
}

func (g generator) integer(depth int) term {
	if g.IntN(6) == 0 {
		return strict("length(%s)", func(v ...any) any { return big.NewRat(int64(len([]rune(v[0].(string)))), 1) }, g.term("text", depth))
	}
	op := pick(g.Rand, "+", "-", "*", "/", "%%")
	return strict("(%s "+op+" %s)", func(v ...any) any {
		x, y := v[0].(*big.Rat).Num(), v[1].(*big.Rat).Num()
		if y.Sign() == 0 && (op == "/" || op == "%%") {
			return failed{}
		}
		z := new(big.Int)
		if map[string]func(x, y *big.Int) *big.Int{"+": z.Add, "-": z.Sub, "*": z.Mul, "/": z.Quo, "%%": z.Rem}[op](x, y); !z.IsInt64() {
			return failed{}
		}
		return new(big.Rat).SetInt(z)
	}, g.term("int", depth), g.term("int", 0))
}

func (g generator) choice(group string, depth int) term {
	condition, a, b := g.term("bool", depth), g.term(group, depth), g.term(group, depth)
	if g.IntN(2) == 0 {
		return term{"coalesce(" + a.sql + ", " + b.sql + ")", func(r *row) any {
			if value := a.eval(r); value != nil {
				return value
			}
			return b.eval(r)
		}}
	}
	return term{"CASE WHEN " + condition.sql + " THEN " + a.sql + " ELSE " + b.sql + " END", func(r *row) any {
		switch condition.eval(r) {
		case true:
			return a.eval(r)
		case failed{}:
			return failed{}
		}
		return b.eval(r)
	}}
}

func (g generator) condition(depth int) term {
	group := pick(g.Rand, "number", "number", "number", "int", "text", "time", "bool")
	a := g.term(group, depth)
	test := func(sql string, passes func(any) bool) term {
		return term{sql, func(r *row) any {
			if value := a.eval(r); value != (failed{}) {
				return passes(value)
			}
			return failed{}
		}}
	}
	switch g.IntN(12) {
	case 0, 1, 2:
		return joined(pick(g.Rand, "AND", "OR"), g.condition(max(depth-1, 0)), g.term("bool", depth))
	case 3, 4:
		return strict("(NOT %s)", func(v ...any) any { return v[0] == false }, g.condition(depth))
	case 5:
		if group == "bool" {
			return test("("+a.sql+" IS NOT TRUE)", func(value any) bool { return value != true })
		}
		return test("("+a.sql+" IS NULL)", func(value any) bool { return value == nil })
	case 6:
		b, c := g.literal(group), g.term(group, 0)
		return term{"(" + a.sql + " IN (" + b.sql + ", " + c.sql + "))", joined("OR", compared("=", a, b), compared("=", a, c)).eval}
	case 7:
		b, c := g.literal(group), g.term(group, 0)
		return term{"(" + a.sql + " BETWEEN " + b.sql + " AND " + c.sql + ")", joined("AND", compared(">=", a, b), compared("<=", a, c)).eval}
	case 8:
		pattern := pick(g.Rand, "", "a", "ab", "é", "b") + pick(g.Rand, "%", "%", "_", "%c", "")
		matcher := regexp.MustCompile("^" + strings.NewReplacer("%", ".*", "_", ".").Replace(pattern) + "$")
		return strict("(%s LIKE '"+strings.ReplaceAll(pattern, "%", "%%")+"')", func(v ...any) any { return matcher.MatchString(v[0].(string)) }, g.term("text", depth))
	}
	return compared(pick(g.Rand, "=", "!=", "<", "<=", ">", ">="), a, g.term(group, depth))
}

func TestAgreesWithModel(t *testing.T) {
	succeeded := 0
	for seed := range uint64(150) {
		g := generator{rand.New(rand.NewPCG(seed, 2))}
		// Long batches take other kernels than short ones.
		batch, rows := modelBatch(t, g.Rand, pick(g.Rand, 1, 3, 64, 70, 70, 1100))
		for range 25 {
			condition := g.condition(g.IntN(4))
			want, tripped := make([]any, len(rows)), false
			for i, r := range rows {
				want[i] = condition.eval(&r)
				tripped = tripped || r.tripped
			}
			result, err := evaluate(t, parse(t, condition.sql).String(), batch)
			if err != nil {
				require.True(t, tripped, "seed %d: %s: %v", seed, condition.sql, err)
				continue
			}
			succeeded++
			for i := range rows {
				// A failure may go unseen only where the result is null whatever the value.
				if got := result.(*array.Boolean).GetOneForMarshal(i); got != want[i] && (want[i] != failed{} || !strings.Contains(condition.sql, "NULL")) {
					require.Failf(t, "wrong value", "seed %d: %s is %v, not %v, for %v", seed, condition.sql, got, want[i], rows[i].values)
				}
			}
		}
	}
	require.Greater(t, succeeded, 3000)
}
