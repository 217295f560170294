package plan

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal256"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// literalValue gives a literal the type that it has when nothing suggests another.
func literalValue(source *syntax.Node) *vector.Vector {
	switch source.Kind {
	case syntax.Bool:
		return boolValue(source.Text == "true")
	case syntax.String:
		return textValue(stringType, source.Text)
	case syntax.Binary:
		return textValue(arrow.BinaryTypes.Binary, source.Text)
	case syntax.Null:
		return vector.NewNull(arrow.Null)
	}
	if value, err := strconv.ParseInt(source.Text, 10, 64); err == nil {
		return intValue(int64Type, value)
	}
	if value, err := strconv.ParseUint(source.Text, 10, 64); err == nil {
		return &vector.Vector{Type: uint64Type, Len: 1, Const: true, Uints: []uint64{value}}
	}
	if !strings.ContainsAny(source.Text, ".eE") {
		if value := decimalValue(source.Text); value != nil {
			return value
		}
	}
	value, _ := strconv.ParseFloat(source.Text, 64)
	return floatValue(float64Type, value)
}

func boolValue(value bool) *vector.Vector {
	return vector.NewBool(1, vector.Where(1, func(int) bool { return value }), nil).Repeat(1)
}

func intValue(t arrow.DataType, value int64) *vector.Vector {
	return &vector.Vector{Type: t, Len: 1, Const: true, Ints: []int64{value}}
}

func floatValue(t arrow.DataType, value float64) *vector.Vector {
	return &vector.Vector{Type: t, Len: 1, Const: true, Floats: []float64{value}}
}

func textValue(t arrow.DataType, text string) *vector.Vector {
	return &vector.Vector{Type: t, Len: 1, Const: true, Data: []byte(text), Starts: []int64{0}, Ends: []int64{int64(len(text))}}
}

// decimalValue returns a number in the smallest decimal type that holds it, or nil if none does.
func decimalValue(text string) *vector.Vector {
	value, _ := new(big.Rat).SetString(text)
	scale, _ := value.FloatPrec()
	unscaled := value.Mul(value, vector.Pow10(int32(scale))).Num()
	precision := max(len(strings.TrimPrefix(unscaled.String(), "-")), scale)
	if precision > maxDigits256 {
		return nil
	}
	t := decimalType(int32(precision), int32(scale), precision > maxDigits128)
	return &vector.Vector{Type: t, Len: 1, Const: true, Decimals: []decimal256.Num{decimal256.FromBigInt(unscaled)}}
}

// isLiteral reports whether n was written as a plain value of a kind, and so can take its type from its use.
func (n *Node) isLiteral(kind syntax.Kind) bool { return n.source.Kind == kind && n.constant != nil }

// adapt gives a literal the type that suits its use beside a value of type other.
// It leaves any other node, and a literal that does not suit, as it is.
func adapt(n *Node, other arrow.DataType) (*Node, error) {
	var value *vector.Vector
	switch kind := vector.KindOf(other); {
	case n.isLiteral(syntax.String) && vector.Tick(other) != 0:
		return temporalLiteral(n.source, n.source, other)
	case n.isLiteral(syntax.String) && kind == vector.Bytes:
		value = n.constant.As(other)
	case !n.isLiteral(syntax.Number):
	case kind == vector.Decimal:
		value = decimalValue(n.source.Text)
	case other.ID() == arrow.FLOAT32:
		if narrow, err := strconv.ParseFloat(n.source.Text, 32); err == nil {
			value = floatValue(other, narrow)
		}
	case n.kind() != vector.Int:
	case kind == vector.Uint && n.constant.Ints[0] >= 0:
		value, _ = vector.Nearest(other, n.constant.Point(0))
	case kind == vector.Int && arrow.IsInteger(other.ID()):
		if least, greatest := vector.Limits(other); n.constant.Ints[0] >= least && n.constant.Ints[0] <= greatest {
			value = n.constant.As(other)
		}
	}
	if value == nil {
		return n, nil
	}
	return newConstant(n.source, value), nil
}

// adaptToCompare is adapt for a comparison, which can be exact across types. Only a fraction
// beside a float is rounded, to the float's own precision, so that score = 0.1 finds a stored 0.1.
func adaptToCompare(n, other *Node) (*Node, error) {
	if !n.isLiteral(syntax.Number) || other.family() != vector.Numbers {
		return adapt(n, other.typ)
	}
	switch {
	case n.kind() != vector.Float:
		return n, nil
	case other.kind() != vector.Float:
		return adapt(n, decimalType(1, 0, false))
	}
	written := n.constant.Floats[0]
	rounded := written
	if other.stored != nil && other.stored.ID() == arrow.FLOAT16 {
		rounded = float64(arrowx.FromHalf(arrowx.ToHalf(float32(written))))
	} else if other.typ.ID() == arrow.FLOAT32 {
		rounded = float64(float32(written))
	}
	if math.IsInf(rounded, 0) {
		return n, nil
	}
	return newConstant(n.source, floatValue(float64Type, rounded)), nil
}

// temporalLiteral reads text as a value of like's family, in a unit that loses nothing of it.
func temporalLiteral(source, text *syntax.Node, like arrow.DataType) (*Node, error) {
	t, example := like, "a time of day such as '23:59:59'"
	switch vector.FamilyOf(like) {
	case vector.Instants:
		example = "a date or timestamp such as '2026-01-31' or '2026-01-31 23:59:59+01:00'"
		moment, _ := literal.ParseInstant(strings.TrimSpace(text.Text))
		timestamp := &arrow.TimestampType{Unit: max(kernel.CoarsestUnit(int64(moment.Nanosecond())), arrow.Microsecond)}
		if moment.HasOffset {
			timestamp.TimeZone = "UTC"
		}
		t = timestamp
	case vector.Times:
		t = arrow.FixedWidthTypes.Time64ns
	case vector.Durations:
		example = "an interval such as '1 day 12 hours', in weeks or shorter units and under 292 years"
		length, _ := kernel.ParseInterval(text.Text)
		t = &arrow.DurationType{Unit: kernel.CoarsestUnit(int64(length))}
	}
	n, err := convert(source, newConstant(text, textValue(stringType, text.Text)), t)
	if err != nil {
		return nil, text.Errorf("%s is not %s", syntax.Excerpt(text.String()), example)
	}
	if source == text { // bare text takes the other operand's own type if it can
		if same, relation := vector.Nearest(like, n.constant.Point(0)); relation == vector.Equal {
			return newConstant(source, same), nil
		}
	}
	return n, nil
}
