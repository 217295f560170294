package dataset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/textfile"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

const maxTypeWarnings = 10

// columns works out a dataset's columns from surveys of its files.
type columns struct {
	*Dataset
	needs  func(column string) bool
	asText []string

	fields   []arrow.Field
	position map[string]int
	distinct []*survey // the first with each schema

	bases    map[string]format.Basis
	warnings []string
}

// unify binds the scan to the columns of all the surveyed files in order of appearance, each in the narrowest type
// that holds every file's values. A column that the scan does not need cannot clash.
func (s *Scanner) unify(surveys []*survey) (*query, error) {
	c := &columns{Dataset: s.dataset, needs: s.selection().needs(), asText: s.lessons.asText, position: map[string]int{}, bases: map[string]format.Basis{}}
	for i := 0; c.earlier != nil && i < c.earlier.NumFields(); i++ {
		c.add(c.earlier.Field(i), true)
	}
	isSeen := map[*arrow.Schema]bool{}
	for _, file := range surveys {
		if !isSeen[file.Schema] {
			if err := c.addFile(file); err != nil {
				return nil, err
			}
			isSeen[file.Schema], c.distinct = true, append(c.distinct, file)
		}
	}
	if err := c.addDeclared(); err != nil {
		return nil, err
	}
	for i, field := range c.fields {
		if c.isUsed(field.Name) {
			c.fields[i] = c.settle(field, surveys)
		} else if field.Type.ID() == arrow.NULL {
			c.fields[i].Type = cmp.Or(decoders[c.origin.format].untyped, field.Type)
		}
	}
	q, err := s.query(c.withPartitions(c.fields, surveys[0].Schema.Metadata()))
	if err != nil {
		return nil, err
	}
	if more := len(c.warnings) - maxTypeWarnings; more > 0 {
		c.warnings = append(c.warnings[:maxTypeWarnings], fmt.Sprintf("there are %d more warnings about types", more))
	}
	q.bases, q.warnings = c.bases, c.warnings
	return q, nil
}

func (c *columns) isUsed(name string) bool { return c.needs(name) && indexOf(c.partitions, name) < 0 }

func (c *columns) add(field arrow.Field, isAbsentSomewhere bool) {
	field.Nullable = field.Nullable || isAbsentSomewhere
	c.position[field.Name], c.fields = len(c.fields), append(c.fields, field)
}

func (c *columns) addFile(file *survey) error {
	for i := range c.fields {
		c.fields[i].Nullable = c.fields[i].Nullable || !file.Schema.HasField(c.fields[i].Name)
	}
	for _, field := range file.Schema.Fields() {
		isUsed := c.isUsed(field.Name)
		if isUsed && len(file.Schema.FieldIndices(field.Name)) > 1 {
			return failure.BadInput.Errorf("%s: %w", file.URI, format.Duplicate(field.Name))
		}
		i, isKnown := c.position[field.Name]
		switch {
		case !isKnown:
			c.add(field, len(c.distinct) > 0)
		case !isUsed:
		case c.types[field.Name] != nil:
			c.fields[i].Nullable = c.fields[i].Nullable || field.Nullable
		case c.earlierType(field.Name) != nil:
			if err := c.origin.format.checkEarlier(c.fields[i], file, field); err != nil {
				return err
			}
		default:
			unified, ok := decoders[c.origin.format].unify(c.fields[i].Type, field.Type)
			if _, _, clash := arrowx.TensorClash(c.fields[i], field); clash || !ok {
				return c.origin.format.clash(c.distinct, file, field)
			}
			c.fields[i].Type, c.fields[i].Nullable = unified, c.fields[i].Nullable || field.Nullable
		}
	}
	if c.origin.format != JSONL {
		return nil
	}
	inferred := slices.DeleteFunc(slices.Clone(c.fields), func(field arrow.Field) bool { return !c.needs(field.Name) })
	if err := textfile.CheckFields(inferred); err != nil {
		return failure.BadInput.Errorf("%s, with the files before it: %w", file.URI, err)
	}
	return nil
}

// earlierType returns the type that a column had in the files that were read before, or nil.
func (d *Dataset) earlierType(column string) arrow.DataType {
	if d.earlier != nil {
		if fields, ok := d.earlier.FieldsByName(column); ok && fields[0].Type.ID() != arrow.NULL {
			return fields[0].Type
		}
	}
	return nil
}

// addDeclared deals with the names in [Options.Types] that no survey shows. Only JSON and tars can have them further on.
func (c *columns) addDeclared() error {
	for _, name := range c.typeNames {
		if _, isKnown := c.position[name]; isKnown || indexOf(c.partitions, name) >= 0 || len(c.fields) == 0 {
			continue
		}
		hint := arrowx.Suggest(name, arrowx.FieldNames(arrow.NewSchema(c.fields, nil)))
		if c.origin.format != JSONL && c.origin.format != WebDataset {
			return failure.Invalid.Errorf("types names %q, and no file that is read has such a column%s", name, hint)
		}
		c.add(arrow.Field{Name: name, Type: arrow.Null}, true)
		c.warnings = append(c.warnings, fmt.Sprintf("types names %q, which is not among the keys at the start of the files%s", name, hint))
	}
	return nil
}

// settle gives a column the type that it is read as.
func (c *columns) settle(field arrow.Field, surveys []*survey) arrow.Field {
	f, wanted := c.origin.format, c.preferred[field.Name]
	if declared := c.types[field.Name]; declared != nil {
		c.bases[field.Name] = format.Declared
		if field.Metadata.FindKey("ARROW:extension:name") >= 0 && !arrowx.SameType(field.Type, declared) {
			field.Metadata = arrow.Metadata{}
		}
		field.Type = declared
		return field
	} else if c.earlierType(field.Name) != nil {
		c.bases[field.Name] = format.Inherited
		return field
	} else if !f.isText() {
		return field
	}
	if field.Type.ID() == arrow.NULL {
		field.Type = cmp.Or(decoders[f].untyped, field.Type)
	}
	isPlain := textfile.IsSettled(field.Type) && !slices.ContainsFunc(c.asText, func(path string) bool { return strings.HasPrefix(path, field.Name) })
	switch {
	case wanted != nil && c.keepsCastable && isPlain && arrowx.Castable(field.Type, wanted):
		if arrowx.SameType(field.Type, wanted) || field.Type.ID() == arrow.STRING {
			c.bases[field.Name] = format.Inherited
		}
	case wanted != nil && f.mayParse(field.Type, wanted):
		field.Type, c.bases[field.Name] = wanted, format.Inherited
	default:
		c.warnOfStrayText(field, surveys)
		settled, basis, warnings := textfile.Settle(field, c.asText)
		if field.Type, c.warnings = settled, append(c.warnings, warnings...); basis != format.Found {
			c.bases[field.Name] = basis
		}
	}
	return field
}

// warnOfStrayText tells of a few cells that have turned a column of numbers, dates or booleans into text.
func (c *columns) warnOfStrayText(field arrow.Field, surveys []*survey) {
	if field.Type.ID() != arrow.STRING || c.origin.format != CSV {
		return
	}
	var total format.Tally
	var uri string
	for _, file := range surveys {
		tally := file.Tallies[field.Name]
		if total.Others == 0 {
			total.Example, total.Line, uri = tally.Example, tally.Line, file.URI
		}
		total.Typed, total.Others, total.HasCodes = total.Typed+tally.Typed, total.Others+tally.Others, total.HasCodes || tally.HasCodes
	}
	isFormulaError := strings.HasPrefix(total.Example, `"#`) && strings.ContainsAny(total.Example, "!?")
	if total.Others > 0 && !total.HasCodes && (total.Typed > total.Others || total.Typed > 0 && isFormulaError) {
		c.warnings = append(c.warnings, fmt.Sprintf("%s: line %d: %s makes text of column %q, whose other cells have a type: "+
			"list it in csv.null_values if it stands for null, or declare the column as string in types", uri, total.Line, total.Example, field.Name))
	}
}

// checkEarlier refuses a file's column that cannot take the type which it had in files that were read before.
func (f Format) checkEarlier(earlier arrow.Field, file *survey, field arrow.Field) error {
	fits := arrowx.Castable(field.Type, earlier.Type)
	if f.isText() {
		fits = f.mayParse(field.Type, earlier.Type)
	}
	if fits {
		return nil
	}
	return failure.BadInput.Errorf("column %q is %s in %s, but was %s in the files that were read before: correct the file, or name a type that holds both in types",
		field.Name, arrowx.FormatType(field.Type), file.URI, arrowx.FormatType(earlier.Type))
}

// clash names an earlier file whose column cannot be unified with this one's.
func (f Format) clash(earlier []*survey, file *survey, field arrow.Field) error {
	var other string
	for _, candidate := range earlier {
		if fields, ok := candidate.Schema.FieldsByName(field.Name); ok {
			if theirs, ours, clash := arrowx.TensorClash(fields[0], field); clash {
				return failure.BadInput.Errorf("column %q has %s in %s but %s in %s: declare a schema, or list the other columns to read",
					field.Name, theirs, candidate.URI, ours, file.URI)
			}
			other = fmt.Sprintf("%s in %s", arrowx.FormatType(fields[0].Type), candidate.URI)
			if _, ok := decoders[f].unify(fields[0].Type, field.Type); !ok {
				break
			}
		}
	}
	remedy := "name one in types"
	if f == JSONL {
		remedy = "declare it as string in types, which keeps each value's JSON text"
	}
	return failure.BadInput.Errorf("column %q is %s but %s in %s, and no type holds both without loss: %s, or list the other columns to read",
		field.Name, other, arrowx.FormatType(field.Type), file.URI, remedy)
}

// inference says how much a survey must find out about a column of text.
func (d *Dataset) inference(column string) format.Inference {
	wanted := cmp.Or(d.earlierType(column), d.preferred[column])
	switch {
	case d.types[column] != nil, indexOf(d.partitions, column) >= 0 && !d.openKeys[column]:
		return format.InferNothing
	case wanted != nil && wanted.ID() == arrow.MAP:
		return format.InferNothing
	case d.openKeys[column], wanted != nil && d.origin.format == CSV:
		return format.InferLoosely
	case wanted != nil && literal.IsText(wanted):
		return format.InferText
	}
	return format.InferType
}
