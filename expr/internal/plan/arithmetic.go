package plan

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

func arithmetic(op kernel.Operator) binding {
	return func(source *syntax.Node, args []*Node) (*Node, error) { return calculate(source, op, args[0], args[1]) }
}

func calculate(source *syntax.Node, op kernel.Operator, a, b *Node) (*Node, error) {
	isNumber := func(n *Node) bool { return n.family() == vector.Numbers || n.kind() == vector.Null }
	if !isNumber(a) || !isNumber(b) {
		return calculateTime(source, op, a, b)
	}
	if a.kind() == vector.Null && b.kind() == vector.Null {
		return nullOf(source, int64Type), nil
	}
	if a.kind() == vector.Decimal && b.kind() != vector.Null && (b.kind() != vector.Float || b.isLiteral(syntax.Number)) ||
		b.kind() == vector.Decimal && a.kind() != vector.Null && (a.kind() != vector.Float || a.isLiteral(syntax.Number)) {
		return calculateDecimal(source, op, a, b)
	}
	args, t, err := unify(source, []*Node{a, b})
	if err != nil {
		return nil, err
	}
	if vector.KindOf(t) == vector.Decimal { // uint64 with a signed integer
		t = decimalType(maxDigits128, vector.Scale(t), t.ID() == arrow.DECIMAL256)
	}
	return apply(source, op, t, args[0], args[1]), nil
}

func apply(source *syntax.Node, op kernel.Operator, t arrow.DataType, a, b *Node) *Node {
	o := operation{kernel: kernel.Arithmetic(op), fallible: vector.KindOf(t) != vector.Float}
	if op != '%' {
		o.rule = arithmeticRule(op)
	}
	return o.bind(source, t, a, b)
}

// calculateDecimal gives the result the precision and scale that it has in Lance.
func calculateDecimal(source *syntax.Node, op kernel.Operator, operands ...*Node) (_ *Node, err error) {
	for i, operand := range operands {
		if operand, err = adapt(operand, asDecimal(operand.typ)); err != nil {
			return nil, err
		}
		if operands[i], err = coerce(operand, asDecimal(operand.typ)); err != nil {
			return nil, err
		}
	}
	a, b := asDecimal(operands[0].typ), asDecimal(operands[1].typ)
	scale := max(a.GetScale(), b.GetScale())
	whole := max(wholeDigits(a), wholeDigits(b)) + 1
	switch op {
	case '*':
		whole, scale = wholeDigits(a)+wholeDigits(b)+1, a.GetScale()+b.GetScale()
	case '/':
		whole, scale = wholeDigits(a)+b.GetScale(), a.GetScale()+4
	case '%':
		whole = min(wholeDigits(a), wholeDigits(b))
	}
	t := decimalType(max(max(whole, 0)+scale, 1), scale, a.ID() == arrow.DECIMAL256 || b.ID() == arrow.DECIMAL256)
	if scale > t.GetPrecision() {
		return nil, source.Errorf("the result would need %d digits after the point; CAST an operand to DOUBLE or to fewer digits", scale)
	}
	return apply(source, op, t, operands[0], operands[1]), nil
}

// calculateTime adds and subtracts dates, timestamps and durations.
func calculateTime(source *syntax.Node, op kernel.Operator, left, right *Node) (_ *Node, err error) {
	a, b := left, right
	if op == '+' && b.family() == vector.Instants {
		a, b = b, a
	}
	if b.kind() == vector.Null && vector.Tick(a.typ) != 0 {
		return nullOf(source, a.typ), nil
	}
	if a.typ.ID() == arrow.DATE32 && b.family() == vector.Durations && b.constant != nil && !b.isNull() {
		if days, relation := vector.Nearest(a.typ, b.constant.Point(0)); relation == vector.Equal {
			b = newConstant(b.source, days.As(int64Type))
		}
	}
	unit := max(unitOf(a.typ), unitOf(b.typ))
	duration := &arrow.DurationType{Unit: unit}
	var result, typeA, typeB arrow.DataType
	switch families := [2]vector.Family{a.family(), b.family()}; {
	case op != '+' && op != '-':
	case a.typ.ID() == arrow.DATE32 && arrow.IsInteger(b.typ.ID()):
		result, typeA, typeB = a.typ, a.typ, int64Type
	case families == [2]vector.Family{vector.Instants, vector.Durations}:
		result = &arrow.TimestampType{Unit: unit, TimeZone: zoneOf(a.typ)}
		typeA, typeB = result, duration
	case families == [2]vector.Family{vector.Instants, vector.Instants} && op == '-':
		result, typeA, typeB = duration, &arrow.TimestampType{Unit: unit}, &arrow.TimestampType{Unit: unit}
	case families == [2]vector.Family{vector.Durations, vector.Durations}:
		result, typeA, typeB = duration, duration, duration
	}
	if result == nil {
		hint := ""
		if op == '+' && vector.IsText(a.typ) && vector.IsText(b.typ) {
			hint = "; join text with || or concat"
		}
		return nil, source.Errorf("cannot apply %c to %s and %s%s", op, describe(left), describe(right), hint)
	}
	if a, err = coerce(a, typeA); err != nil {
		return nil, err
	}
	if b, err = coerce(b, typeB); err != nil {
		return nil, err
	}
	return apply(source, op, result, a, b), nil
}

func bindNeg(source *syntax.Node, args []*Node) (*Node, error) {
	n, err := expect(args[0], args[0].family() == vector.Numbers || args[0].family() == vector.Durations, int64Type, "a number")
	if err != nil {
		return nil, err
	}
	if n.kind() == vector.Float { // subtracting from zero would lose the sign of -0
		return apply(source, '*', n.typ, n, newConstant(source, floatValue(n.typ, -1))), nil
	}
	if arrow.IsUnsignedInteger(n.typ.ID()) {
		if n, err = coerce(n, commonNumber(n.typ, arrow.PrimitiveTypes.Int8)); err != nil {
			return nil, err
		}
	}
	return apply(source, '-', n.typ, zero(source, n.typ), n), nil
}

func zero(source *syntax.Node, t arrow.DataType) *Node {
	return newConstant(source, new(vector.Arena).New(t, 1).Repeat(1))
}

func bindAbs(source *syntax.Node, args []*Node) (*Node, error) {
	n, err := asNumber(args[0])
	switch {
	case err != nil || n.kind() == vector.Uint:
		return n, err
	case n.kind() == vector.Float:
		return operation{kernel: kernel.MapFloats(math.Abs)}.bind(source, n.typ, n), nil
	}
	negative, err := compare(source, vector.Less, n, zero(source, n.typ))
	if err != nil {
		return nil, err
	}
	return choose(source, []*Node{negative}, []*Node{apply(source, '-', n.typ, zero(source, n.typ), n), n})
}

// rounding binds round, floor, ceil and trunc, which keep their argument's type.
func rounding(mode kernel.Rounding) binding {
	return func(source *syntax.Node, args []*Node) (*Node, error) {
		n, err := asNumber(args[0])
		if err != nil {
			return nil, err
		}
		digits := int64(0)
		if len(args) > 1 {
			count := args[1].constant
			if count == nil || !arrow.IsSignedInteger(count.Type.ID()) || args[1].isNull() || count.Ints[0] < -maxDigits256 || count.Ints[0] > maxDigits256 {
				return nil, args[1].source.Errorf("the number of digits must be a constant from -%d to %[1]d", maxDigits256)
			}
			digits = count.Ints[0]
		}
		round := operation{kernel: kernel.Round(mode, int32(digits)), fallible: n.kind() != vector.Float}
		if !arrow.IsInteger(n.typ.ID()) {
			return round.bind(source, n.typ, n), nil
		} else if digits >= 0 {
			return n, nil
		}
		wide, err := coerce(n, asDecimal(n.typ))
		if err != nil {
			return nil, err
		}
		return convert(source, round.bind(source, wide.typ, wide), n.typ)
	}
}
