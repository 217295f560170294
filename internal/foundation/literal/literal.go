// Package literal parses values from text: a partition's folder name, a CSV cell, a JSON token, a fill or the operand of a cast.
// An [Appender] refuses text that would lose something in the type, and rounds only floating-point fractions.
// A cast, which rounds, starts from [Nearest], [Exact] or [ParseInstant].
package literal

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/decimal256"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Appender parses text and appends its value, or reports false and appends nothing.
type Appender func(text string) bool

// NewAppender returns nil if the builder's type has no spelling as a single value.
func NewAppender(builder array.Builder) Appender {
	switch b := builder.(type) {
	case *array.NullBuilder:
		return func(string) bool { return false }
	case *array.BooleanBuilder:
		return appender(b.Append, Bool)
	case *array.Int8Builder:
		return appender(b.Append, Signed[int8])
	case *array.Int16Builder:
		return appender(b.Append, Signed[int16])
	case *array.Int32Builder:
		return appender(b.Append, Signed[int32])
	case *array.Int64Builder:
		return appender(b.Append, Signed[int64])
	case *array.Uint8Builder:
		return appender(b.Append, Unsigned[uint8])
	case *array.Uint16Builder:
		return appender(b.Append, Unsigned[uint16])
	case *array.Uint32Builder:
		return appender(b.Append, Unsigned[uint32])
	case *array.Uint64Builder:
		return appender(b.Append, Unsigned[uint64])
	case *array.Float16Builder:
		return appender(b.Append, half)
	case *array.Float32Builder:
		return appender(b.Append, float[float32](32))
	case *array.Float64Builder:
		return appender(b.Append, float[float64](64))
	case *array.Decimal128Builder:
		return appender(b.Append, decimalOf(b.Type().(arrow.DecimalType), decimal128.FromBigInt))
	case *array.Decimal256Builder:
		return appender(b.Append, decimalOf(b.Type().(arrow.DecimalType), decimal256.FromBigInt))
	case *array.Date32Builder:
		return appender(b.Append, date(arrow.Date32FromTime))
	case *array.Date64Builder:
		return appender(b.Append, date(arrow.Date64FromTime))
	case *array.TimestampBuilder:
		return appender(b.Append, timestamp(b.Type().(*arrow.TimestampType)))
	case *array.Time32Builder:
		return appender(b.Append, timeOfDay[arrow.Time32](b.Type().(*arrow.Time32Type).Unit))
	case *array.Time64Builder:
		return appender(b.Append, timeOfDay[arrow.Time64](b.Type().(*arrow.Time64Type).Unit))
	case *array.DurationBuilder:
		return appender(b.Append, duration(b.Type().(*arrow.DurationType).Unit))
	case *array.StringBuilder:
		return appender(b.Append, verbatim)
	case *array.LargeStringBuilder:
		return appender(b.Append, verbatim)
	case *array.BinaryBuilder:
		return appender(b.AppendString, verbatim)
	case *array.BinaryDictionaryBuilder:
		return func(text string) bool { return b.AppendString(text) == nil }
	}
	return nil
}

func appender[T any](add func(T), parse func(string) (T, bool)) Appender {
	return func(text string) bool {
		value, ok := parse(text)
		if ok {
			add(value)
		}
		return ok
	}
}

func verbatim(text string) (string, bool) { return text, true }

// Bool accepts true and false in any case, and 1 and 0.
func Bool(text string) (value, ok bool) {
	value = text == "1" || strings.EqualFold(text, "true")
	return value, value || text == "0" || strings.EqualFold(text, "false")
}

var truthWords = map[string]string{"t": "1", "yes": "1", "y": "1", "on": "1", "f": "0", "no": "0", "n": "0", "off": "0"}

// Truth is [Bool] with SQL's other words. A file cannot use them, since there "n" or "no" may mean anything.
func Truth(text string) (value, ok bool) {
	return Bool(cmp.Or(truthWords[strings.ToLower(text)], text))
}

// IsText reports whether any text is a value of the type.
func IsText(dataType arrow.DataType) bool {
	if dictionary, ok := dataType.(*arrow.DictionaryType); ok {
		return dictionary.ValueType.ID() == arrow.STRING || dictionary.ValueType.ID() == arrow.BINARY
	}
	return arrow.IsBaseBinary(dataType.ID())
}

// Supports reports whether the type's values can be parsed.
func Supports(dataType arrow.DataType) bool {
	if dataType.ID() == arrow.DICTIONARY {
		return IsText(dataType)
	}
	builder := array.NewBuilder(memory.DefaultAllocator, dataType)
	defer builder.Release()
	return NewAppender(builder) != nil
}

// Array returns an array of one value, which is null if text is nil.
func Array(dataType arrow.DataType, text *string) (arrow.Array, error) {
	builder := array.NewBuilder(memory.DefaultAllocator, dataType)
	defer builder.Release()
	if text == nil {
		builder.AppendNull()
	} else if add := NewAppender(builder); add == nil || !add(*text) {
		return nil, Misfit(*text, dataType)
	}
	return builder.NewArray(), nil
}

// Misfit says that text is not a value of the type, and how one is written.
func Misfit(text string, dataType arrow.DataType) error {
	message := fmt.Sprintf("%s does not fit the type %s", Quote(text), arrowx.FormatType(dataType))
	switch t := dataType.(type) {
	case *arrow.Date32Type, *arrow.Date64Type:
		message += " (write YYYY-MM-DD)"
	case *arrow.Time32Type, *arrow.Time64Type:
		message += " (write HH:MM:SS, with no more decimals than the unit has)"
	case *arrow.DurationType:
		message += " (write a whole number of " + t.Unit.String() + ", or a length such as 1m30s)"
	case *arrow.TimestampType:
		offset := "with"
		if t.TimeZone == "" {
			offset = "without"
		}
		message += " (write YYYY-MM-DD HH:MM:SS, " + offset + " a UTC offset, and with no more decimals than the unit has)"
	}
	return errors.New(message)
}

// Quote shows the start of a value in a message.
func Quote(text string) string {
	const shown = 60
	if len(text) > shown {
		return fmt.Sprintf("%q...", strings.ToValidUTF8(text[:shown], ""))
	}
	return fmt.Sprintf("%q", text)
}
