package textfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
)

// MaxFields is the most keys that inference takes from JSON, at all levels together. Each becomes a column in
// storage, in which every row takes room, so keys that are really data would cost the square of their number.
const MaxFields = 8000

// shape is what the values seen at one place in the rows have in common. At most one of its kinds is set.
type shape struct {
	path    string
	scalar  arrow.DataType
	element *shape
	members map[string]*shape
	keys    []string // of members, in order of appearance
	fields  *int     // counts the keys of the whole row
}

func newRow() *shape { return &shape{members: map[string]*shape{}, fields: new(0)} }

func (sh *shape) member(key string) *shape {
	member := sh.members[key]
	if member == nil {
		key = strings.Clone(key)
		member = &shape{path: joinPath(sh.path, key), fields: sh.fields}
		sh.members[key] = member
		sh.keys = append(sh.keys, key)
	}
	return member
}

var errTooManyFields = errors.New("too many fields")

func (sh *shape) observeMember(key string, s *scanner) error {
	member := sh.members[key]
	if member == nil {
		member = sh.member(key)
		if *sh.fields++; *sh.fields > MaxFields {
			return errTooManyFields
		}
	}
	return member.observe(s)
}

// CheckFields refuses inferred columns with more than [MaxFields] keys, and names the object that has the most.
func CheckFields(columns []arrow.Field) error {
	var total, most int
	var fullest string
	var example arrow.DataType
	for _, column := range columns {
		total++
		walk(column.Name, column.Type, func(path string, t arrow.DataType) {
			if object, ok := t.(*arrow.StructType); ok {
				if total += object.NumFields(); object.NumFields() > most {
					most, fullest, example = object.NumFields(), path, asMap(column, path)
				}
			}
		})
	}
	switch {
	case total <= MaxFields:
		return nil
	case most < len(columns):
		return fmt.Errorf("the rows have more than %d different keys, which is the limit of inferred fields: "+
			"list the columns to read, or put the keys in one object and declare that as a map in types", MaxFields)
	}
	return fmt.Errorf("the rows have more than %d different keys, which is the limit of inferred fields, and %d are in %q: "+
		"if they are data, give its column a type with a map in types, such as %q, or string for its JSON text",
		MaxFields, most, fullest, text.Shorten(arrowx.FormatType(example), 300))
}

// asMap returns a column's type with a map in place of one object.
func asMap(column arrow.Field, object string) arrow.DataType {
	return rewrite(column.Name, column.Type, func(path string, t arrow.DataType) arrow.DataType {
		if path != object || t.ID() != arrow.STRUCT {
			return nil
		}
		item := arrow.Null
		for _, field := range t.(*arrow.StructType).Fields() {
			if _, isNested := field.Type.(arrow.NestedType); isNested {
				field.Type = mixed
			}
			item, _ = UnifyJSON(item, field.Type)
		}
		if item == mixed || item == arrow.Null {
			item = arrow.BinaryTypes.String
		}
		return arrow.MapOf(arrow.BinaryTypes.String, item)
	})
}

func joinPath(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

// observe widens the shape to take the next value.
func (sh *shape) observe(s *scanner) error {
	if s.null() {
		return nil
	}
	switch s.peek() {
	case '{':
		if sh.scalar != nil || sh.element != nil {
			return sh.clash("an object")
		} else if sh.members == nil {
			sh.members = map[string]*shape{}
		}
		return s.object(func(key string) error { return sh.observeMember(key, s) })
	case '[':
		if sh.scalar != nil || sh.members != nil {
			return sh.clash("an array")
		} else if sh.element == nil {
			sh.element = &shape{path: sh.path + "[]", fields: sh.fields}
		}
		return s.array(func() error { return sh.element.observe(s) })
	}
	seen, err := scalarType(s)
	if err != nil {
		return err
	}
	switch {
	case sh.members != nil || sh.element != nil:
		return sh.clash(kindOf(seen))
	case sh.scalar == nil:
		sh.scalar = seen
	case sh.scalar != seen:
		sh.scalar, _ = UnifyJSON(sh.scalar, seen)
	}
	return nil
}

func scalarType(s *scanner) (arrow.DataType, error) {
	if s.peek() == '"' {
		_, err := s.quoted()
		return arrow.BinaryTypes.String, err
	}
	word, err := s.word()
	switch literal.Classify(word) {
	case literal.NotNumber:
		return arrow.FixedWidthTypes.Boolean, err
	case literal.Integer:
		if integer := integerType(word); integer != nil {
			return integer, nil
		}
	}
	return arrow.PrimitiveTypes.Float64, nil
}

// integerType returns nil for an integer of more than 64 bits.
func integerType(text string) arrow.DataType {
	if _, err := strconv.ParseInt(text, 10, 64); err == nil {
		return arrow.PrimitiveTypes.Int64
	}
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		return arrow.PrimitiveTypes.Uint64
	}
	return nil
}

func (sh *shape) clash(found string) error {
	return fmt.Errorf("%q is %s here but %s in an earlier value: declare its column as string in types, which keeps each value's JSON text, or list the other columns to read", sh.path, found, kindOf(sh.dataType()))
}

func kindOf(dataType arrow.DataType) string {
	switch dataType.ID() {
	case arrow.STRUCT:
		return "an object"
	case arrow.LIST:
		return "an array"
	case arrow.STRING, mixed.ID():
		return "a string"
	case arrow.BOOL:
		return "a boolean"
	}
	return "a number"
}

func (sh *shape) dataType() arrow.DataType {
	switch {
	case sh.scalar != nil:
		return sh.scalar
	case sh.element != nil:
		return arrow.ListOf(sh.element.dataType())
	case sh.members != nil:
		return arrow.StructOf(sh.arrowFields()...)
	}
	return arrow.Null
}

func (sh *shape) arrowFields() []arrow.Field {
	fields := make([]arrow.Field, len(sh.keys))
	for i, key := range sh.keys {
		fields[i] = arrow.Field{Name: key, Type: sh.members[key].dataType(), Nullable: true}
	}
	return fields
}
