package textfile

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// shape is what the values seen at one place in the rows have in common. At most one of its kinds is set.
type shape struct {
	path    string
	scalar  arrow.DataType
	element *shape
	members map[string]*shape
	keys    []string // of members, in order of appearance
}

func (sh *shape) member(key string) *shape {
	member := sh.members[key]
	if member == nil {
		member = &shape{path: joinPath(sh.path, key)}
		sh.members[key] = member
		sh.keys = append(sh.keys, strings.Clone(key))
	}
	return member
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
		return s.object(func(key string) error { return sh.member(key).observe(s) })
	case '[':
		if sh.scalar != nil || sh.members != nil {
			return sh.clash("an array")
		} else if sh.element == nil {
			sh.element = &shape{path: sh.path + "[]"}
		}
		return s.array(func() error { return sh.element.observe(s) })
	}
	seen, err := scalarType(s)
	if err != nil {
		return err
	}
	unified, ok := seen, sh.members == nil && sh.element == nil
	if sh.scalar != nil {
		unified, ok = unifyScalars(sh.scalar, seen)
	}
	if !ok {
		return sh.clash(kindOf(seen))
	}
	sh.scalar = unified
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
	return fmt.Errorf("%q is %s here but %s in an earlier value: mend the data, or list the other columns to read", sh.path, found, kindOf(sh.dataType()))
}

func kindOf(dataType arrow.DataType) string {
	switch dataType.ID() {
	case arrow.STRUCT:
		return "an object"
	case arrow.LIST:
		return "an array"
	case arrow.STRING:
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
		return arrow.StructOf(sh.fields()...)
	}
	return arrow.Null
}

func (sh *shape) fields() []arrow.Field {
	fields := make([]arrow.Field, len(sh.keys))
	for i, key := range sh.keys {
		fields[i] = arrow.Field{Name: key, Type: sh.members[key].dataType(), Nullable: true}
	}
	return fields
}
