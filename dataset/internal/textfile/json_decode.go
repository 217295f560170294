package textfile

import (
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
)

// Check refuses a declared field that text cannot be parsed to.
func Check(field arrow.Field) error {
	var children []arrow.Field
	switch t := field.Type.(type) {
	case *arrow.MapType:
		if !literal.Supports(t.KeyType()) {
			return unreadable(field)
		}
		children = []arrow.Field{t.ItemField()}
	case *arrow.StructType, *arrow.ListType, *arrow.LargeListType, *arrow.FixedSizeListType:
		children = t.(arrow.NestedType).Fields()
	default:
		if !literal.Supports(t) {
			return unreadable(field)
		}
	}
	for _, child := range children {
		child.Name = joinPath(field.Name, child.Name)
		if err := Check(child); err != nil {
			return err
		}
	}
	return nil
}

func unreadable(field arrow.Field) error {
	return failure.Unsupported.Errorf("column %q: the type %s cannot be read from text", field.Name, arrowx.FormatType(field.Type))
}

// decoder appends JSON values to a builder.
type decoder struct {
	path      string
	field     arrow.Field
	builder   array.Builder
	basis     format.Basis
	nullBytes int
	value     func(*scanner) error // takes a value that is not null
}

// newDecoder takes a field that passed [Check].
func newDecoder(path string, field arrow.Field, builder array.Builder, basis format.Basis) *decoder {
	d := &decoder{path: path, field: field, builder: builder, basis: basis, nullBytes: nullBytes(field.Type)}
	switch b := builder.(type) {
	case *array.StructBuilder:
		d.value = d.structValue(b)
	case *array.MapBuilder:
		d.value = d.mapValue(b)
	case array.ListLikeBuilder:
		d.value = d.listValue(b)
	default:
		d.value = d.scalarValue()
	}
	return d
}

func (d *decoder) decode(s *scanner) error {
	if s.null() {
		s.nullBytes += d.nullBytes
		return d.appendNull()
	}
	return d.value(s)
}

func (d *decoder) appendNull() error {
	if !d.field.Nullable {
		return fmt.Errorf("%q is null or missing, but is declared not to be nullable", d.path)
	}
	d.builder.AppendNull()
	return nil
}

// misfit reports the next value.
func (d *decoder) misfit(s *scanner) error {
	value, err := s.verbatim()
	if err != nil {
		return err
	}
	return d.refuse(value)
}

func (d *decoder) refuse(value string) error {
	_, isNested := d.field.Type.(arrow.NestedType)
	isScalar, kind := !isNested && value[0] != '{' && value[0] != '[', "value"
	if value[0] == '"' {
		value, kind = value[1:len(value)-1], "string"
	}
	return misfit(d.path, fmt.Errorf("the %s %w", kind, literal.Misfit(value, d.field.Type)), d.basis, isScalar)
}

func (d *decoder) scalarValue() func(*scanner) error {
	add, id, isFixed := literal.NewAppender(d.builder), d.field.Type.ID(), d.basis.IsFixed()
	isNumber := arrow.IsInteger(id) || arrow.IsFloating(id) || arrow.IsDecimal(id) || id == arrow.DURATION
	// Exports quote the numbers that JavaScript would round, so a declared number may come as a string.
	takesQuoted := id != arrow.BOOL && (!isNumber || isFixed)
	takesWords := isNumber || isString(d.field.Type) && d.basis != format.Found
	return func(s *scanner) error {
		first := s.peek()
		start := s.pos
		var fits bool
		var text string
		var err error
		switch first {
		case '{', '[':
			if text, err = s.verbatim(); err != nil {
				return err
			}
			fits = isString(d.field.Type) && (isFixed || d.basis == format.Mixed && first == '{' && strings.TrimSpace(text[1:]) == "}")
			if !fits || !add(text) {
				return d.refuse(text)
			}
			return nil
		case '"':
			text, err = s.quoted()
			fits = takesQuoted
		default:
			text, err = s.word()
			fits = takesWords || id == arrow.BOOL && (first == 't' || first == 'f' || isFixed)
		}
		if err == nil && (!fits || !add(text)) {
			return d.refuse(s.text[start:s.pos])
		}
		return err
	}
}

func isString(dataType arrow.DataType) bool {
	if dictionary, ok := dataType.(*arrow.DictionaryType); ok {
		dataType = dictionary.ValueType
	}
	return dataType.ID() == arrow.STRING || dataType.ID() == arrow.LARGE_STRING
}

func (d *decoder) listValue(builder array.ListLikeBuilder) func(*scanner) error {
	element := newDecoder(d.path+"[]", d.field.Type.(arrow.ListLikeType).ElemField(), builder.ValueBuilder(), d.basis)
	fixed, isFixed := d.field.Type.(*arrow.FixedSizeListType)
	return func(s *scanner) error {
		if s.peek() != '[' {
			return d.misfit(s)
		}
		builder.Append(true)
		var count int32
		err := s.array(func() error {
			count++
			return element.decode(s)
		})
		if err == nil && isFixed && count != fixed.Len() {
			return fmt.Errorf("%q has %d values, but its type is %s", d.path, count, arrowx.FormatType(fixed))
		}
		return err
	}
}

func (d *decoder) mapValue(builder *array.MapBuilder) func(*scanner) error {
	mapType := d.field.Type.(*arrow.MapType)
	addKey := literal.NewAppender(builder.KeyBuilder())
	item := newDecoder(d.path+"[]", mapType.ItemField(), builder.ItemBuilder(), d.basis)
	return func(s *scanner) error {
		if s.peek() != '{' {
			return d.misfit(s)
		}
		builder.Append(true)
		return s.object(func(key string) error {
			if !addKey(key) {
				return fmt.Errorf("%q: the key %w", d.path, literal.Misfit(key, mapType.KeyType()))
			}
			return item.decode(s)
		})
	}
}

func (d *decoder) structValue(builder *array.StructBuilder) func(*scanner) error {
	members := newMembers(d.path, d.field.Type.(*arrow.StructType).Fields(), builder.FieldBuilder, func(string) format.Basis { return d.basis })
	members.checkOther = func(key string) error {
		err := fmt.Errorf("key %q is not in the type of %q, %s: give it one that holds the key in types, such as a map or string",
			key, d.path, text.Shorten(arrowx.FormatType(d.field.Type), 500))
		if !d.basis.IsFixed() {
			return &format.WrongGuess{Err: err}
		}
		return err
	}
	return func(s *scanner) error {
		if s.peek() != '{' {
			return d.misfit(s)
		}
		builder.Append(true)
		return members.decode(s)
	}
}

// members decodes the keys of an object, which is a row or a struct.
type members struct {
	decoders   []*decoder
	index      map[string]int
	seen       []bool
	checkOther func(key string) error
}

func newMembers(path string, fields []arrow.Field, builderOf func(int) array.Builder, basisOf func(key string) format.Basis) *members {
	m := &members{index: make(map[string]int, len(fields)), seen: make([]bool, len(fields))}
	for i, field := range fields {
		m.decoders = append(m.decoders, newDecoder(joinPath(path, field.Name), field, builderOf(i), basisOf(field.Name)))
		m.index[field.Name] = i
	}
	return m
}

func (m *members) decode(s *scanner) error {
	clear(m.seen)
	next := 0 // keys mostly come in the schema's order
	err := s.object(func(key string) error {
		i, found := next, next < len(m.decoders) && m.decoders[next].field.Name == key
		if !found {
			i, found = m.index[key]
		}
		if !found {
			if err := m.checkOther(key); err != nil {
				return err
			}
			return s.ignore()
		}
		if m.seen[i] {
			return fmt.Errorf("key %q appears twice in one object", m.decoders[i].path)
		}
		m.seen[i], next = true, i+1
		return m.decoders[i].decode(s)
	})
	for i := 0; err == nil && i < len(m.seen); i++ {
		if !m.seen[i] {
			s.nullBytes += m.decoders[i].nullBytes
			err = m.decoders[i].appendNull()
		}
	}
	return err
}
