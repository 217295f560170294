package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

var (
	braced   = regexp.MustCompile(`\{\{[^{}]+\}\}|\{[^{}]+\}`)
	wordLike = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)
)

// prompt turns a row's inputs into the text and images of a request.
type prompt struct {
	// texts go around the columns, so there is one more of them.
	texts   []string
	columns []int
	images  []int
}

// parsePrompt leaves alone the braces that hold no name, as in an example of JSON.
func parsePrompt(template string, inputs []arrow.Field, takesImages bool) (*prompt, error) {
	p := &prompt{texts: []string{""}}
	names := arrowx.FieldNames(arrow.NewSchema(inputs, nil))
	var others []int
	isUnknown := inputs == nil
	for i, input := range inputs {
		switch {
		case !isImage(input.Type):
			others, isUnknown = append(others, i), isUnknown || input.Type.ID() == arrow.NULL
		case takesImages:
			p.images = append(p.images, i)
		case template == "" || strings.Contains(template, "{"+input.Name+"}"):
			return nil, fmt.Errorf("the input %q is binary; if it is text, add a step with CAST(%[1]s AS string)", input.Name)
		}
	}
	if template == "" {
		if len(others) > 1 && (!takesImages || !isUnknown) {
			return nil, fmt.Errorf("there are several inputs (%s): name one in inputs, or join them with params.prompt, as in \"{%s} {%s}\"",
				strings.Join(names, ", "), names[others[0]], names[others[1]])
		}
		if len(others) == 1 && !isUnknown && !isText(inputs[others[0]].Type) {
			return nil, fmt.Errorf("the input %q is %s, and not text", names[others[0]], arrowx.FormatType(inputs[others[0]].Type))
		}
		p.columns, p.texts = others, make([]string, len(others)+1)
		return p, nil
	}

	end := 0
	for _, match := range braced.FindAllStringIndex(template, -1) {
		name := strings.Trim(template[match[0]:match[1]], "{}")
		column := slices.Index(names, name)
		if column < 0 && !wordLike.MatchString(name) {
			continue
		}
		p.texts[len(p.texts)-1] += template[end:match[0]]
		switch end = match[1]; {
		case template[match[0]+1] == '{':
			p.texts[len(p.texts)-1] += "{" + name + "}"
		case column < 0 && inputs != nil:
			return nil, fmt.Errorf("params.prompt has {%s}, which is not an input%s; the inputs are %s, and {{%[1]s}} keeps the braces",
				name, arrowx.Suggest(name, names), strings.Join(names, ", "))
		case slices.Contains(p.images, column):
			return nil, fmt.Errorf("params.prompt has {%s}, which is binary, and is sent as an image after the prompt; if it is text, add a step with CAST(%[1]s AS string)", name)
		default:
			p.columns, p.texts = append(p.columns, column), append(p.texts, "")
		}
	}
	p.texts[len(p.texts)-1] += template[end:]
	if len(p.columns)+len(p.images) == 0 && (!takesImages && inputs != nil || !isUnknown) {
		return nil, errors.New("params.prompt names no input, so every row would send the same; write one as {name}")
	}
	return p, nil
}

func plainType(t arrow.DataType) arrow.DataType {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return t.ValueType
	case arrow.ExtensionType:
		return plainType(t.StorageType())
	}
	return t
}

func isText(t arrow.DataType) bool {
	binary, ok := plainType(t).(arrow.BinaryDataType)
	return ok && binary.IsUtf8()
}

// isImage is true of binary values, and lists of them.
func isImage(t arrow.DataType) bool {
	if list, ok := t.(arrow.ListLikeType); ok {
		t = list.Elem()
	}
	binary, ok := plainType(t).(arrow.BinaryDataType)
	return ok && !binary.IsUtf8()
}

// plainValue looks through dictionaries and extensions. It returns nil for a null.
func plainValue(values arrow.Array, row int) (arrow.Array, int) {
	if values.DataType().ID() == arrow.NULL || values.IsNull(row) {
		return nil, 0
	}
	switch values := values.(type) {
	case *array.Dictionary:
		return plainValue(values.Dictionary(), values.GetValueIndex(row))
	case array.ExtensionArray:
		return plainValue(values.Storage(), row)
	}
	return values, row
}

// spell returns a value as a prompt shows it: text as it is, a null as nothing, and what is nested as JSON.
func spell(values arrow.Array, row int) string {
	values, row = plainValue(values, row)
	switch values := values.(type) {
	case nil:
		return ""
	case array.StringLike:
		return values.Value(row)
	case *array.Struct, array.ListLike:
		if data, err := json.Marshal(values.GetOneForMarshal(row)); err == nil {
			return string(data)
		}
	}
	return values.ValueStr(row)
}

func (p *prompt) text(batch arrow.RecordBatch, row int) string {
	var text strings.Builder
	for i, column := range p.columns {
		text.WriteString(p.texts[i])
		text.WriteString(spell(batch.Column(column), row))
	}
	text.WriteString(p.texts[len(p.columns)])
	return text.String()
}

// imagesIn returns the values in one row of a column that are neither null nor empty.
func imagesIn(values arrow.Array, row int) (images [][]byte) {
	values, row = plainValue(values, row)
	switch values := values.(type) {
	case array.ListLike:
		for i, end := values.ValueOffsets(row); i < end; i++ {
			images = append(images, imagesIn(values.ListValues(), int(i))...)
		}
	case interface{ Value(int) []byte }:
		if image := values.Value(row); len(image) > 0 {
			images = append(images, image)
		}
	}
	return images
}

// isBlank reports whether all that a row would put into the request is null or empty.
func (p *prompt) isBlank(batch arrow.RecordBatch, row int) bool {
	return !slices.ContainsFunc(p.columns, func(column int) bool { return spell(batch.Column(column), row) != "" }) &&
		!slices.ContainsFunc(p.images, func(column int) bool { return len(imagesIn(batch.Column(column), row)) > 0 })
}
