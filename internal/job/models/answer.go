package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// objectSchema returns the JSON Schema of an answer. It keeps the fields' order, in which a model writes them.
func objectSchema(fields []arrow.Field) (json.RawMessage, error) {
	var properties, names []string
	for _, field := range fields {
		schema, err := valueSchema(field.Type)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", field.Name, err)
		}
		name, _ := json.Marshal(field.Name)
		properties, names = append(properties, fmt.Sprintf("%s:%s", name, schema)), append(names, string(name))
	}
	const form = `{"type":"object","properties":{%s},"required":[%s],"additionalProperties":false}`
	return fmt.Appendf(nil, form, strings.Join(properties, ","), strings.Join(names, ",")), nil
}

func valueSchema(t arrow.DataType) (json.RawMessage, error) {
	switch t := t.(type) {
	case *arrow.StructType:
		return objectSchema(t.Fields())
	case *arrow.FixedSizeListType:
		items, err := valueSchema(t.Elem())
		return fmt.Appendf(nil, `{"type":"array","items":%s,"minItems":%d,"maxItems":%[2]d}`, items, t.Len()), err
	case *arrow.ListType, *arrow.LargeListType:
		items, err := valueSchema(t.(arrow.ListLikeType).Elem())
		return fmt.Appendf(nil, `{"type":"array","items":%s}`, items), err
	case *arrow.Date32Type:
		return json.RawMessage(`{"type":"string","format":"date"}`), nil
	}
	if name := scalarName(t); name != "" {
		return fmt.Appendf(nil, `{"type":%q}`, name), nil
	}
	return nil, fmt.Errorf("a model cannot be asked for %s; use strings, numbers, booleans, dates, and lists or structs of them", arrowx.FormatType(t))
}

func scalarName(t arrow.DataType) string {
	switch id := t.ID(); {
	case id == arrow.STRING || id == arrow.LARGE_STRING:
		return "string"
	case id == arrow.BOOL:
		return "boolean"
	case arrow.IsInteger(id):
		return "integer"
	case arrow.IsFloating(id):
		return "number"
	}
	return ""
}

func parseAnswer(text string) (answer object, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err = decoder.Decode(&answer); err != nil {
		return nil, err
	}
	if _, err = decoder.Token(); !errors.Is(err, io.EOF) || answer == nil {
		return nil, errors.New("not one object")
	}
	return answer, nil
}

// answerRow returns the outputs of one row, which are null without an answer.
func answerRow(outputs *arrow.Schema, answer object) (arrow.RecordBatch, error) {
	row := array.NewRecordBuilder(memory.DefaultAllocator, outputs)
	defer row.Release()
	for i, field := range outputs.Fields() {
		if answer == nil {
			row.Field(i).AppendNull()
		} else if err := appendMember(row.Field(i), answer, field.Name); err != nil {
			return nil, err
		}
	}
	return row.NewRecordBatch(), nil
}

func appendMember(to array.Builder, members object, name string) error {
	value, found := members[name]
	if !found {
		return fmt.Errorf("%q is missing", name)
	}
	if err := appendValue(to, value); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// appendValue is stricter than Arrow's own reading of JSON, which lets a member be absent, and wraps a number that is too large.
func appendValue(to array.Builder, value any) error {
	t := to.Type()
	switch value := value.(type) {
	case nil:
		to.AppendNull()
		return nil
	case bool:
		if to, ok := to.(*array.BooleanBuilder); ok {
			to.Append(value)
			return nil
		}
	case string:
		if to, ok := to.(interface{ Append(string) }); ok {
			to.Append(value)
			return nil
		}
		if day, err := time.Parse(time.DateOnly, value); err == nil && t.ID() == arrow.DATE32 {
			to.(*array.Date32Builder).Append(arrow.Date32FromTime(day))
			return nil
		}
	case json.Number:
		if (arrow.IsInteger(t.ID()) || arrow.IsFloating(t.ID())) && to.AppendValueFromString(strings.TrimSuffix(value.String(), ".0")) == nil {
			return nil
		}
	case []any:
		list, ok := to.(array.ListLikeBuilder)
		if fixed, isFixed := t.(*arrow.FixedSizeListType); !ok || isFixed && int(fixed.Len()) != len(value) {
			break
		}
		list.Append(true)
		for _, item := range value {
			if err := appendValue(list.ValueBuilder(), item); err != nil {
				return err
			}
		}
		return nil
	case object:
		members, ok := to.(*array.StructBuilder)
		if !ok {
			break
		}
		members.Append(true)
		for i, field := range t.(*arrow.StructType).Fields() {
			if err := appendMember(members.FieldBuilder(i), value, field.Name); err != nil {
				return err
			}
		}
		return nil
	}
	return fmt.Errorf("it is not of the type %s", arrowx.FormatType(t))
}
