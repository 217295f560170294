package transform

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// timeField finds the time.Time behind a column of Out. Arreflect takes one for a struct without fields.
func timeField[Out any](column arrow.Field) (index []int, found bool) {
	if !arrow.TypeEqual(column.Type, arrow.StructOf()) {
		return nil, false
	}
	for _, field := range reflect.VisibleFields(pointee(reflect.TypeFor[Out]())) {
		name, _, _ := strings.Cut(field.Tag.Get("arrow"), ",")
		if cmp.Or(name, field.Name) == column.Name && field.IsExported() && pointee(field.Type) == reflect.TypeFor[time.Time]() {
			return field.Index, true
		}
	}
	return nil, false
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// encodeTimes returns one field of the results as timestamps. They are in microseconds, which reach any year,
// unless a value needs nanoseconds.
func encodeTimes[Out any](results []Out, index []int) (arrow.Array, error) {
	times := make([]*time.Time, len(results))
	for i := range results {
		row := reflect.Indirect(reflect.ValueOf(&results[i]).Elem())
		if !row.IsValid() {
			continue
		}
		// A field of a nil embedded struct is null.
		if field, err := row.FieldByIndexErr(index); err == nil && reflect.Indirect(field).IsValid() {
			times[i] = new(reflect.Indirect(field).Interface().(time.Time))
		}
	}
	unit := arrow.Microsecond
	if slices.ContainsFunc(times, func(t *time.Time) bool { return t != nil && t.Nanosecond()%1000 != 0 }) {
		unit = arrow.Nanosecond
	}
	builder := array.NewTimestampBuilder(memory.DefaultAllocator, &arrow.TimestampType{Unit: unit, TimeZone: "UTC"})
	defer builder.Release()
	for _, t := range times {
		if t == nil {
			builder.AppendNull()
			continue
		}
		count, err := arrow.TimestampFromTime(*t, unit)
		if err != nil || !count.ToTime(unit).Equal(*t) {
			return nil, fmt.Errorf("%s is out of the range of timestamp[%s]", t, unit)
		}
		builder.Append(count)
	}
	return builder.NewArray(), nil
}
