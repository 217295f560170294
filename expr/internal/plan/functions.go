package plan

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// A binding checks an operation's bound arguments, and returns its node.
type binding func(source *syntax.Node, args []*Node) (*Node, error)

var operators = map[string]binding{
	syntax.And: bindJunction, syntax.Or: bindJunction,
	syntax.Not: bindTest, syntax.IsTrue: bindTest, syntax.IsFalse: bindTest,
	syntax.Eq: comparison(vector.Equal), syntax.Ne: comparison(kernel.NotEqual),
	syntax.Lt: comparison(vector.Less), syntax.Le: comparison(vector.Less | vector.Equal),
	syntax.Gt: comparison(vector.Greater), syntax.Ge: comparison(vector.Greater | vector.Equal),
	syntax.Add: arithmetic('+'), syntax.Sub: arithmetic('-'), syntax.Neg: bindNeg,
	syntax.Mul: arithmetic('*'), syntax.Div: arithmetic('/'), syntax.Mod: arithmetic('%'),
	syntax.Between: bindBetween, syntax.Distinct: bindDistinct,
	syntax.Like: bindLike, syntax.ILike: bindLike, syntax.Join: bindConcat,
	syntax.Case: bindCase, syntax.Switch: bindCase,
	syntax.Cast: bindCast, syntax.TryCast: bindCast, syntax.Get: bindGet,
	syntax.IsNull: func(source *syntax.Node, args []*Node) (*Node, error) { return isNull(source, args[0]), nil },
}

type builtin struct {
	least, most int // arguments
	bind        binding
}

// sameType as a function's result stands for the type of its first argument.
var sameType arrow.DataType

var builtins = withAliases(map[string]builtin{
	"coalesce ifnull nvl": {1, syntax.MaxTerms, bindCoalesce},
	"nullif":              {2, 2, bindNullIf},

	"length char_length character_length": {1, 1, bindLength},

	"octet_length":     simple(1, operation{kernel: kernel.ByteLength}, int32Type, asBytes),
	"lower":            simple(1, operation{kernel: kernel.Lower}, sameType, asText),
	"upper":            simple(1, operation{kernel: kernel.Upper}, sameType, asText),
	"trim btrim":       simple(1, operation{kernel: kernel.Trim(true, true)}, sameType, asText, asText),
	"ltrim":            simple(1, operation{kernel: kernel.Trim(true, false)}, sameType, asText, asText),
	"rtrim":            simple(1, operation{kernel: kernel.Trim(false, true)}, sameType, asText, asText),
	"substr substring": simple(2, operation{kernel: kernel.Substring, fallible: true}, sameType, asText, asInteger, asInteger),
	"replace":          simple(3, operation{kernel: kernel.Replace, fallible: true}, sameType, asText, asText, asText),
	"strpos instr":     simple(2, operation{kernel: kernel.Position}, int32Type, asText, asText),
	"starts_with":      simple(2, operation{kernel: kernel.TestText(bytes.HasPrefix), rule: startsWithRule}, boolType, asBytes, asBytes),
	"ends_with":        simple(2, operation{kernel: kernel.TestText(bytes.HasSuffix)}, boolType, asBytes, asBytes),
	"contains":         simple(2, operation{kernel: kernel.TestText(bytes.Contains)}, boolType, asBytes, asBytes),
	"concat":           {1, syntax.MaxTerms, bindConcat},

	"regexp_like regexp_match": {2, 3, bindRegexp},
	"regexp_extract":           {2, 3, bindExtract},

	"md5":    simple(1, operation{kernel: kernel.Digest(md5.New)}, stringType, asBytes),
	"sha256": simple(1, operation{kernel: kernel.Digest(sha256.New)}, stringType, asBytes),

	"abs":       {1, 1, bindAbs},
	"round":     {1, 2, rounding(kernel.HalfAwayFromZero)},
	"trunc":     {1, 2, rounding(kernel.TowardZero)},
	"floor":     {1, 1, rounding(kernel.Floor)},
	"ceil":      {1, 1, rounding(kernel.Ceiling)},
	"sqrt":      simple(1, operation{kernel: kernel.MapFloats(math.Sqrt)}, sameType, asFloat),
	"exp":       simple(1, operation{kernel: kernel.MapFloats(math.Exp)}, sameType, asFloat),
	"ln":        simple(1, operation{kernel: kernel.MapFloats(math.Log)}, sameType, asFloat),
	"power pow": simple(2, operation{kernel: kernel.Power}, float64Type, asFloat, asFloat),
	"isnan":     simple(1, operation{kernel: kernel.IsNaN, rule: isNaNRule}, boolType, asFloat),

	"date_part":  {2, 2, bindDatePart},
	"date_trunc": {2, 2, bindDateTrunc},

	"array_length":             {1, 1, bindListLength},
	"array_has array_contains": {2, 2, bindHas},
})

// withAliases gives each of the names in a key its own entry.
func withAliases(table map[string]builtin) map[string]builtin {
	expanded := map[string]builtin{}
	for names, function := range table {
		for name := range strings.FieldsSeq(names) {
			expanded[name] = function
		}
	}
	return expanded
}

// simple describes a function that checks each argument by itself and runs one kernel.
func simple(least int, o operation, result arrow.DataType, parameters ...func(*Node) (*Node, error)) builtin {
	return builtin{least, len(parameters), func(source *syntax.Node, args []*Node) (_ *Node, err error) {
		for i, arg := range args {
			if args[i], err = parameters[i](arg); err != nil {
				return nil, err
			}
		}
		if result == sameType {
			return o.bind(source, args[0].typ, args...), nil
		}
		return o.bind(source, result, args...), nil
	}}
}

func bindLength(source *syntax.Node, args []*Node) (*Node, error) {
	if _, isList := args[0].typ.(arrow.ListLikeType); isList {
		return nil, source.Errorf("%s is a list: use array_length", describe(args[0]))
	}
	count := kernel.ByteLength
	if vector.IsText(args[0].typ) {
		count = kernel.Length
	}
	return simple(1, operation{kernel: count}, int32Type, asBytes).bind(source, args)
}

// bindConcat binds concat, which leaves nulls out, and ||, which gives null. Both turn their arguments into text.
func bindConcat(source *syntax.Node, args []*Node) (_ *Node, err error) {
	result := stringType
	for i, arg := range args {
		if arg.typ.ID() == arrow.LARGE_STRING {
			result = arrow.BinaryTypes.LargeString
		} else if !vector.IsText(arg.typ) {
			if err := checkZone(arg.source, arg.typ); err != nil {
				return nil, err
			}
			if args[i], err = convert(arg.source, arg, stringType); err != nil {
				return nil, err
			}
		}
	}
	return operation{kernel: kernel.Concat, seesNulls: !source.Is(syntax.Join)}.bind(source, result, args...), nil
}

func bindLike(source *syntax.Node, args []*Node) (*Node, error) {
	escape, ignoreCase := '\\', source.Is(syntax.ILike)
	if len(args) == 3 {
		switch characters := []rune(source.Args[2].Text); len(characters) {
		case 0:
			escape = -1
		case 1:
			escape = characters[0]
		default:
			return nil, source.Args[2].Errorf("ESCAPE needs one character")
		}
	}
	var pruning rule
	if !ignoreCase {
		pruning = likeRule(escape)
	}
	return match(source, args[:2], pruning, func(pattern string) (kernel.Matcher, error) {
		return kernel.ParseLike(pattern, escape).Compile(ignoreCase)
	})
}

func bindRegexp(source *syntax.Node, args []*Node) (*Node, error) {
	flags := ""
	if len(args) == 3 {
		if flags = source.Args[2].Text; !args[2].isLiteral(syntax.String) || strings.Trim(flags, "imsU") != "" {
			return nil, source.Args[2].Errorf("the flags must be any of i, m, s and U, in quotes")
		}
	}
	n, err := match(source, args[:2], nil, func(pattern string) (kernel.Matcher, error) { return kernel.CompileRegexp(pattern, flags) })
	if err != nil || source.Text == "regexp_like" {
		return n, err
	}
	return is(source, n, true), nil
}

func bindExtract(source *syntax.Node, args []*Node) (*Node, error) {
	if !args[1].isLiteral(syntax.String) {
		return nil, source.Args[1].Errorf("the pattern must be text in quotes")
	}
	pattern, err := regexp.Compile(source.Args[1].Text)
	if err != nil {
		return nil, source.Args[1].Errorf("invalid regular expression: %v", err)
	}
	group := min(pattern.NumSubexp(), 1)
	if len(args) == 3 {
		if group, err = strconv.Atoi(source.Args[2].Text); err != nil || args[2].constant == nil || group < 0 || group > pattern.NumSubexp() {
			return nil, source.Args[2].Errorf("the group must be a number from 0 to %d", pattern.NumSubexp())
		}
	}
	return simple(1, operation{kernel: kernel.Extract(pattern, group)}, sameType, asText).bind(source, args[:1])
}

// match tests text against a pattern, which is compiled now if it is constant.
func match(source *syntax.Node, args []*Node, pruning rule, compile func(string) (kernel.Matcher, error)) (*Node, error) {
	o := operation{kernel: kernel.MatchEach(compile), rule: pruning, fallible: true}
	if pattern := args[1]; pattern.constant != nil && vector.IsText(pattern.typ) && !pattern.isNull() {
		matcher, err := compile(string(pattern.constant.Bytes(0)))
		if err != nil {
			return nil, pattern.source.Errorf("%v", err)
		}
		o.kernel, o.fallible = matcher.Kernel, false
	}
	return simple(2, o, boolType, asText, asText).bind(source, args)
}

func bindDatePart(source *syntax.Node, args []*Node) (*Node, error) {
	part, moment, err := partAndMoment(source, args, kernel.DateParts)
	if err != nil {
		return nil, err
	}
	return operation{kernel: kernel.DatePart(part)}.bind(source, int32Type, moment), nil
}

func bindDateTrunc(source *syntax.Node, args []*Node) (*Node, error) {
	period, moment, err := partAndMoment(source, args, kernel.DatePeriods)
	if err != nil {
		return nil, err
	}
	return operation{kernel: kernel.DateTrunc(period), fallible: true}.bind(source, moment.typ, moment), nil
}

// partAndMoment checks the name of one of parts, and the date or timestamp that follows it.
func partAndMoment[Part any](source *syntax.Node, args []*Node, parts map[string]Part) (part Part, moment *Node, err error) {
	part, known := parts[strings.ToLower(source.Args[0].Text)]
	if !known || !args[0].isLiteral(syntax.String) {
		return part, nil, source.Args[0].Errorf("the part must be one of %s", strings.Join(slices.Sorted(maps.Keys(parts)), ", "))
	}
	if moment, err = expect(args[1], args[1].family() == vector.Instants, arrow.FixedWidthTypes.Date32, "a date or a timestamp"); err != nil {
		return part, nil, err
	}
	return part, moment, checkZone(moment.source, moment.typ)
}
