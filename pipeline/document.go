package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxDepth bounds nesting, which only params and expressions can make deep.
const maxDepth = 300

// Braces cannot stand in a plain YAML value inside {…} or […], so placeholders travel
// through the parser between two private-use characters.
const openMark, closeMark = "\uE0F0", "\uE0F1"

var (
	placeholder       = regexp.MustCompile(`\$?\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)
	markedPlaceholder = regexp.MustCompile(openMark + `(\$?)(\w+)` + closeMark)
)

// markPlaceholders hides each ${NAME} from the parser. $${NAME} is marked as literal text.
func markPlaceholders(text []byte) []byte {
	return placeholder.ReplaceAllFunc(text, func(match []byte) []byte {
		dollars, name, _ := bytes.Cut(match[:len(match)-1], []byte("{"))
		return []byte(openMark + string(dollars[1:]) + string(name) + closeMark)
	})
}

// fillPlaceholders substitutes in parsed values, so that no value can change the document's structure.
func fillPlaceholders(node *yaml.Node, values map[string]string, used map[string]bool) error {
	var unset error
	filled := markedPlaceholder.ReplaceAllStringFunc(node.Value, func(match string) string {
		parts := markedPlaceholder.FindStringSubmatch(match)
		name := parts[2]
		if parts[1] != "" {
			return "${" + name + "}"
		}
		value, ok := values[name]
		if !ok {
			unset = &Error{Line: node.Line, Err: fmt.Errorf("${%s} has no value: pass --set %[1]s=VALUE, or write $${%[1]s} to keep it as text", name)}
		}
		used[name] = true
		return value
	})
	if filled != node.Value {
		node.Value = filled
		// An unquoted placeholder may become a number or a boolean, but never an absent value.
		if untagged := (yaml.Node{Kind: yaml.ScalarNode, Value: filled}); node.Style == 0 && untagged.ShortTag() != nullTag {
			node.Tag = untagged.ShortTag()
		}
	}
	if unset != nil {
		return unset
	}
	for _, child := range node.Content {
		if err := fillPlaceholders(child, values, used); err != nil {
			return err
		}
	}
	return nil
}

func parseYAML(text []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var document, second yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty")
	} else if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].ShortTag() != nullTag) {
		return nil, errors.New("the file holds more than one YAML document")
	}
	return document.Content[0], nil
}

// parseJSON builds the same tree as parseYAML, whose parser rejects some valid JSON escapes.
func parseJSON(text []byte) (*yaml.Node, error) {
	parser := jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	parser.decoder.UseNumber()
	var whole json.RawMessage
	if err := json.Unmarshal(text, &whole); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, &Error{Line: 1 + bytes.Count(text[:syntax.Offset], []byte("\n")), Err: err}
		}
		return nil, err
	}
	return parser.value()
}

type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	offset  int64
	line    int
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	p.line += bytes.Count(p.text[p.offset:p.decoder.InputOffset()], []byte("\n"))
	p.offset = p.decoder.InputOffset()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case nil:
		node.Tag = nullTag
	case string:
		node.Tag, node.Style = "!!str", yaml.DoubleQuotedStyle
	case json.Delim:
		node.Kind, node.Value = yaml.SequenceNode, ""
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.decoder.More() {
			child, err := p.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.decoder.Token()
	}
	return node, err
}
