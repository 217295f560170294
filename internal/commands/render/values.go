// Package render writes record batches as a table for people, as JSON Lines or as an Arrow IPC stream.
package render

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// An appender appends one row of an array.
type appender func(dst []byte, row int) []byte

// style says how values are spelled. Its zero value is exact JSON.
type style struct {
	// brief is for a table's cells, each of which starts an empty buffer. It
	// leaves out quotes that only JSON needs, and stops soon after maxCellBytes.
	brief bool
	// inList rounds a brief float, so that more of a vector shows.
	inList bool
}

const maxCellBytes = 4 * maxTextWidth

func (s style) isFull(dst []byte) bool { return s.brief && len(dst) > maxCellBytes }

func (s style) appender(values arrow.Array) appender {
	if values.DataType().ID() == arrow.NULL {
		return func(dst []byte, _ int) []byte { return append(dst, "null"...) }
	}
	write := s.nonNull(values)
	if values.NullN() == 0 {
		return write
	}
	return func(dst []byte, i int) []byte {
		if values.IsNull(i) {
			return append(dst, "null"...)
		}
		return write(dst, i)
	}
}

func (s style) nonNull(values arrow.Array) appender {
	switch a := values.(type) {
	case *array.Boolean:
		return func(dst []byte, i int) []byte { return strconv.AppendBool(dst, a.Value(i)) }
	case *array.Int8:
		return signed(a.Value)
	case *array.Int16:
		return signed(a.Value)
	case *array.Int32:
		return signed(a.Value)
	case *array.Int64:
		return signed(a.Value)
	case *array.Duration:
		return s.duration(a)
	case *array.Uint8:
		return unsigned(a.Value)
	case *array.Uint16:
		return unsigned(a.Value)
	case *array.Uint32:
		return unsigned(a.Value)
	case *array.Uint64:
		return unsigned(a.Value)
	case *array.Float16:
		return func(dst []byte, i int) []byte { return s.float(dst, float64(arrowx.FromHalf(a.Value(i).Uint16())), 32) }
	case *array.Float32:
		return func(dst []byte, i int) []byte { return s.float(dst, float64(a.Value(i)), 32) }
	case *array.Float64:
		return func(dst []byte, i int) []byte { return s.float(dst, a.Value(i), 64) }
	case *array.Decimal32:
		return s.decimal(a, func(i int) *big.Int { return big.NewInt(int64(a.Value(i))) })
	case *array.Decimal64:
		return s.decimal(a, func(i int) *big.Int { return big.NewInt(int64(a.Value(i))) })
	case *array.Decimal128:
		return s.decimal(a, func(i int) *big.Int { return a.Value(i).BigInt() })
	case *array.Decimal256:
		return s.decimal(a, func(i int) *big.Int { return a.Value(i).BigInt() })
	case *array.Date32:
		return moments(s, a.Value, 24*time.Hour, time.DateOnly)
	case *array.Date64:
		return moments(s, a.Value, time.Millisecond, time.DateOnly)
	case *array.Time32:
		return moments(s, a.Value, tick(a), clockLayout)
	case *array.Time64:
		return moments(s, a.Value, tick(a), clockLayout)
	case *array.Timestamp:
		if a.DataType().(*arrow.TimestampType).TimeZone != "" {
			return moments(s, a.Value, tick(a), time.RFC3339Nano)
		}
		return moments(s, a.Value, tick(a), time.DateOnly+"T"+clockLayout)
	case texts:
		return func(dst []byte, i int) []byte { return appendQuoted(dst, s.head(a.Value(i))) }
	case binaries:
		return func(dst []byte, i int) []byte { return s.binary(dst, a.Value(i)) }
	case array.ListLike: // a map is a list of structs
		return s.list(a)
	case *array.Struct:
		columns := make([]arrow.Array, a.NumField())
		for k := range columns {
			columns[k] = a.Field(k)
		}
		return s.object(a.DataType().(*arrow.StructType).Fields(), columns)
	case array.Union:
		return s.union(a)
	}
	if inner, indexOf := unwrap(values); inner != nil {
		write := s.appender(inner)
		return func(dst []byte, i int) []byte { return write(dst, indexOf(i)) }
	}
	return func(dst []byte, i int) []byte { // intervals, which are objects of integers
		encoded, _ := json.Marshal(values.GetOneForMarshal(i))
		return append(dst, encoded...)
	}
}

type (
	texts    interface{ Value(int) string }
	binaries interface{ Value(int) []byte }
)

// unwrap returns the array that holds an encoded array's values, and where each row is in it. Otherwise it is nil.
func unwrap(values arrow.Array) (inner arrow.Array, indexOf func(row int) int) {
	switch a := values.(type) {
	case *array.Dictionary:
		return a.Dictionary(), a.GetValueIndex
	case *array.RunEndEncoded:
		return a.Values(), a.GetPhysicalIndex
	case array.ExtensionArray:
		return a.Storage(), func(row int) int { return row }
	}
	return nil, nil
}

func signed[T arrow.IntType](value func(int) T) appender {
	return func(dst []byte, i int) []byte { return strconv.AppendInt(dst, int64(value(i)), 10) }
}

func unsigned[T arrow.UintType](value func(int) T) appender {
	return func(dst []byte, i int) []byte { return strconv.AppendUint(dst, uint64(value(i)), 10) }
}

// quote appends a quotation mark where JSON needs one.
func (s style) quote(dst []byte) []byte {
	if s.brief {
		return dst
	}
	return append(dst, '"')
}

func (s style) word(dst []byte, word string) []byte { return s.quote(append(s.quote(dst), word...)) }

func (s style) separator() string {
	if s.brief {
		return ", "
	}
	return ","
}

func (s style) head(text string) string {
	if s.brief {
		return text[:min(len(text), maxCellBytes+4)]
	}
	return text
}

func (s style) float(dst []byte, value float64, bits int) []byte {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		return s.word(dst, "NaN")
	case math.IsInf(value, 1):
		return s.word(dst, "Infinity")
	case math.IsInf(value, -1):
		return s.word(dst, "-Infinity")
	case s.brief && s.inList && size < 1000:
		return strconv.AppendFloat(dst, value, 'g', 4, bits)
	case size >= 1e16 || size < 1e-6 && size != 0:
		return strconv.AppendFloat(dst, value, 'e', -1, bits)
	case value == math.Trunc(value): // so that it reads back as a float
		return append(strconv.AppendFloat(dst, value, 'f', -1, bits), ".0"...)
	}
	return strconv.AppendFloat(dst, value, 'f', -1, bits)
}

func (s style) decimal(values arrow.Array, unscaled func(int) *big.Int) appender {
	scale := int(values.DataType().(arrow.DecimalType).GetScale())
	return func(dst []byte, i int) []byte {
		digits, negative := strings.CutPrefix(unscaled(i).String(), "-")
		if scale > 0 {
			digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
			digits = digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
		} else if scale < 0 {
			digits = fmt.Sprintf("%se%d", digits, -scale)
		}
		if negative {
			digits = "-" + digits
		}
		return s.word(dst, digits)
	}
}

func (s style) duration(values *array.Duration) appender {
	count, unit := signed(values.Value), ""
	if s.brief {
		unit = values.DataType().(*arrow.DurationType).Unit.String()
	}
	return func(dst []byte, i int) []byte { return append(count(dst, i), unit...) }
}

const clockLayout = "15:04:05.999999999"

func tick(values arrow.Array) time.Duration {
	return values.DataType().(arrow.TemporalWithUnit).TimeUnit().Multiplier()
}

// moments writes counts of a tick as times in UTC. One that the layout cannot spell stays a count.
func moments[T ~int32 | ~int64](s style, value func(int) T, tick time.Duration, layout string) appender {
	const secondsPerDay = 24 * 60 * 60
	first, last := time.Date(1, 1, 1, 0, 0, 0, 0, time.UTC).Unix(), time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC).Unix()
	if layout == clockLayout {
		first, last = 0, secondsPerDay-1
	}
	return func(dst []byte, i int) []byte {
		count := int64(value(i))
		seconds, nanos := count*int64(tick/time.Second), int64(0)
		if perSecond := int64(time.Second / tick); perSecond > 1 {
			seconds, nanos = count/perSecond, count%perSecond*int64(tick)
		}
		if nanos < 0 {
			seconds, nanos = seconds-1, nanos+int64(time.Second)
		}
		if seconds < first || seconds > last || layout == time.DateOnly && (seconds%secondsPerDay != 0 || nanos != 0) {
			return strconv.AppendInt(dst, count, 10)
		}
		return s.quote(time.Unix(seconds, nanos).UTC().AppendFormat(s.quote(dst), layout))
	}
}

func (s style) binary(dst, value []byte) []byte {
	if s.brief {
		return hex.AppendEncode(append(dst, "0x"...), value[:min(len(value), maxCellBytes)])
	}
	return s.quote(base64.StdEncoding.AppendEncode(s.quote(dst), value))
}

func (s style) list(lists array.ListLike) appender {
	s.inList = true
	element, separator := s.appender(lists.ListValues()), s.separator()
	return func(dst []byte, i int) []byte {
		dst = append(dst, '[')
		start, end := lists.ValueOffsets(i)
		for k := start; k < end && !s.isFull(dst); k++ {
			if k > start {
				dst = append(dst, separator...)
			}
			dst = element(dst, int(k))
		}
		return append(dst, ']')
	}
}

func (s style) object(fields []arrow.Field, columns []arrow.Array) appender {
	keys, values := make([]string, len(fields)), make([]appender, len(fields))
	for k, field := range fields {
		if keys[k] = string(appendQuoted(nil, field.Name)) + ":"; s.brief {
			keys[k] = Printable(field.Name) + ": "
		}
		if values[k] = s.appender(columns[k]); k > 0 {
			keys[k] = s.separator() + keys[k]
		}
	}
	return func(dst []byte, i int) []byte {
		dst = append(dst, '{')
		for k := 0; k < len(keys) && !s.isFull(dst); k++ {
			dst = values[k](append(dst, keys[k]...), i)
		}
		return append(dst, '}')
	}
}

func (s style) union(values array.Union) appender {
	members := make([]appender, values.NumFields())
	for k := range members {
		members[k] = s.appender(values.Field(k))
	}
	return func(dst []byte, i int) []byte {
		write := members[values.ChildID(i)]
		if dense, ok := values.(*array.DenseUnion); ok {
			i = int(dense.ValueOffset(i))
		}
		return write(dst, i)
	}
}
