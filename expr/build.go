package expr

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/syntax"
)

// Field refers to a column or, with more names, to a field nested in a struct column.
// Names are taken as they are: a dot in one has no special meaning.
func Field(name string, nested ...string) Expr {
	return Expr{syntax.Path(append([]string{name}, nested...)...)}
}

// Scalar is a constant: nil, a bool, an integer, a float, a string, a []byte, a [time.Time],
// a [time.Duration] or an [arrow.Date32]. Like a number in SQL text, a Go number takes its type
// from what it is used with. For an exact decimal, [Cast] a string.
func Scalar(value any) Expr {
	text := func(kind syntax.Kind, text string) Expr { return Expr{&syntax.Node{Kind: kind, Text: text}} }
	switch value := value.(type) {
	case nil:
		return text(syntax.Null, "")
	case []byte:
		return text(syntax.Binary, string(value))
	case time.Time:
		return Cast(Scalar(value.UTC().Format(time.RFC3339Nano)), "TIMESTAMP")
	case time.Duration:
		return Cast(Scalar(fmt.Sprintf("%d nanoseconds", value)), "INTERVAL")
	case arrow.Date32:
		return Cast(Scalar(value.FormattedString()), "DATE")
	}
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool:
		return text(syntax.Bool, strconv.FormatBool(v.Bool()))
	case v.Kind() == reflect.String && utf8.ValidString(v.String()):
		return text(syntax.String, v.String())
	case v.Kind() == reflect.String:
		return text(syntax.Binary, v.String())
	case v.CanInt():
		return text(syntax.Number, strconv.FormatInt(v.Int(), 10))
	case v.CanUint():
		return text(syntax.Number, strconv.FormatUint(v.Uint(), 10))
	case v.CanFloat():
		digits := strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits())
		if math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0) {
			return Cast(Scalar(digits), "DOUBLE")
		} else if !strings.ContainsAny(digits, ".e") {
			digits += ".0"
		}
		return text(syntax.Number, digits)
	}
	return Expr{syntax.Invalidf("a Go value of type %T cannot be a scalar", value)}
}

// Eq is a = b.
func Eq(a, b Expr) Expr { return Call(syntax.Eq, a, b) }

// Ne is a != b.
func Ne(a, b Expr) Expr { return Call(syntax.Ne, a, b) }

// Lt is a < b.
func Lt(a, b Expr) Expr { return Call(syntax.Lt, a, b) }

// Le is a <= b.
func Le(a, b Expr) Expr { return Call(syntax.Le, a, b) }

// Gt is a > b.
func Gt(a, b Expr) Expr { return Call(syntax.Gt, a, b) }

// Ge is a >= b.
func Ge(a, b Expr) Expr { return Call(syntax.Ge, a, b) }

// And is true where all the conditions are. With none, it is true.
func And(conditions ...Expr) Expr { return Call(syntax.And, conditions...) }

// Or is true where any of the conditions is. With none, it is false.
func Or(conditions ...Expr) Expr { return Call(syntax.Or, conditions...) }

// Not negates a condition. Null stays null.
func Not(condition Expr) Expr { return Call(syntax.Not, condition) }

// IsNull is e IS NULL.
func IsNull(e Expr) Expr { return Call(syntax.IsNull, e) }

// In is e IN (candidates).
func In(e Expr, candidates ...Expr) Expr { return Call(syntax.In, append([]Expr{e}, candidates...)...) }

// Cast is CAST(e AS typeName), with a name such as "BIGINT", "float32" or "DECIMAL(10, 2)".
func Cast(e Expr, typeName string) Expr { return Call(syntax.Cast, e, Scalar(typeName)) }

// Call applies a function, such as "lower", or an operator by its name in the JSON form,
// such as "add", "like" or "between".
func Call(name string, args ...Expr) Expr {
	nodes := make([]*syntax.Node, len(args))
	for i, arg := range args {
		nodes[i] = arg.tree()
	}
	return Expr{syntax.Apply(name, nodes...)}
}
