package syntax

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

func parseJSON(text string) (*Node, error) {
	// Unmarshal refuses trailing text and locates mistakes; only a Decoder keeps a number's digits.
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		at := Position{Source: text}
		if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
			at.Offset = int(max(syntaxErr.Offset-1, 0))
		}
		if strings.Contains(err.Error(), "max depth") {
			return nil, at.Errorf(tooDeep)
		}
		return nil, at.Errorf("the expression is not valid JSON: %v", err)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, Invalidf("%v", err).Err()
	}
	node := fromJSON(value, Column)
	return node, node.Err()
}

// stringKind says what a bare string means as op's argument number i.
func stringKind(op string, i int) Kind {
	if i == 0 && op != List && op != "date_part" && op != "date_trunc" || op == And || op == Or {
		return Column
	}
	return String
}

func fromJSON(value any, stringsAre Kind) *Node {
	switch value := value.(type) {
	case bool:
		return &Node{Kind: Bool, Text: fmt.Sprint(value)}
	case json.Number:
		return NewNumber(value.String())
	case string:
		return &Node{Kind: stringsAre, Text: value}
	case []any:
		return fromTuple(value)
	case map[string]any:
		return fromObject(value)
	}
	return &Node{Kind: Null}
}

func fromTuple(tuple []any) *Node {
	if len(tuple) == 0 {
		return Invalidf(`an empty list is not an expression; write one like ["gt", "amount", 0]`)
	}
	name, ok := tuple[0].(string)
	if !ok {
		return Invalidf(`%s does not start with an operator, as ["gt", "amount", 0] does`, showJSON(tuple))
	}
	op, _ := canonical(name)
	operands := tuple[1:]
	last, endsInList := tuple[len(tuple)-1].([]any)
	switch {
	case op == In && (len(operands) != 2 || !endsInList):
		return Invalidf(`%s needs a column and a list, as in ["in", "id", [1, 2]]`, showJSON(tuple))
	case op == In, op == Between && len(operands) == 2 && endsInList:
		operands = append(operands[:1:1], last...)
	case (op == And || op == Or || op == Not) && len(operands) == 1 && endsInList && !startsWithString(last):
		operands = last
	}
	args := make([]*Node, len(operands))
	for i, operand := range operands {
		if args[i] = fromJSON(operand, stringKind(op, i)); args[i].Kind == Invalid {
			return args[i]
		}
	}
	node := Apply(name, args...)
	if node.Kind == Invalid {
		return Invalidf("%s, in %s", node.Text, showJSON(tuple))
	}
	return node
}

func startsWithString(list []any) bool {
	if len(list) == 0 {
		return false
	}
	_, ok := list[0].(string)
	return ok
}

func fromObject(object map[string]any) *Node {
	if args, ok := object["args"].([]any); ok && len(object) == 2 && object["op"] != nil {
		return fromTuple(append([]any{object["op"]}, args...))
	}
	if len(object) == 1 {
		for key, value := range object {
			if node := fromTagged(key, value); node != nil {
				return node
			}
		}
	}
	return Invalidf(`%s is none of {"field": NAME or [NAMES]}, {"value": VALUE}, {"hex": DIGITS} and {"op": NAME, "args": [...]}`,
		showJSON(object))
}

// fromTagged reads an object of one key. It returns nil if that makes no sense.
func fromTagged(key string, value any) *Node {
	text, isText := value.(string)
	list, isList := value.([]any)
	_, isObject := value.(map[string]any)
	switch {
	case key == "field" && isText:
		return Path(text)
	case key == "field" && isList:
		names := make([]string, len(list))
		for i, item := range list {
			if names[i], isText = item.(string); !isText {
				return nil
			}
		}
		return Path(names...)
	case key == "value" && !isList && !isObject:
		return fromJSON(value, String)
	case key == "hex" && isText:
		if bytes, err := hex.DecodeString(text); err == nil {
			return &Node{Kind: Binary, Text: string(bytes)}
		}
	}
	return nil
}

func showJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was decoded from JSON
	return Excerpt(strings.TrimSpace(text.String()))
}

// MarshalJSON writes the JSON form, which is always a list or an object.
func (n *Node) MarshalJSON() ([]byte, error) {
	if err := n.Err(); err != nil {
		return nil, err
	}
	value := toJSON(n, Invalid)
	if n.Kind == Null || n.Kind == Bool || n.Kind == Number {
		value = map[string]any{"value": value}
	}
	return json.Marshal(value)
}

func toJSON(n *Node, stringsAre Kind) any {
	switch n.Kind {
	case stringsAre:
		return n.Text
	case Null:
		return nil
	case Bool:
		return n.Text == "true"
	case Number:
		return json.Number(n.Text)
	case String:
		return map[string]any{"value": n.Text}
	case Binary:
		return map[string]any{"hex": hex.EncodeToString([]byte(n.Text))}
	case Column:
		return map[string]any{"field": n.Text}
	}
	tuple := []any{n.Text}
	for i, arg := range n.Args {
		tuple = append(tuple, toJSON(arg, stringKind(n.Text, i)))
	}
	if n.Is(In) {
		return []any{In, tuple[1], tuple[2:]}
	}
	return tuple
}
