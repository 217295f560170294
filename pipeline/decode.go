package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

const (
	nullTag = "!!null"
	// maxValues stops YAML aliases that multiply into more than any pipeline can hold.
	maxValues = 200_000
)

// refusedKeys are keys that users may expect, with the reason why they do not exist.
var refusedKeys = map[string]string{
	"storage_options": "storage_options are refused, because Temporal shows and keeps a pipeline: set endpoints and credentials in the workers' environment",
	"transforms":      "transforms belong at the top of a pipeline file or in a worker's --transforms file, and are never sent to Temporal",
}

// decoder fills the pipeline types from a document, strictly, and remembers each key's line.
type decoder struct {
	lines  map[string]int
	values int
	depth  int
}

func newDecoder() *decoder { return &decoder{lines: map[string]int{}} }

func mistake(node *yaml.Node, key, format string, args ...any) error {
	return &Error{Line: node.Line, Key: key, Err: fmt.Errorf(format, args...)}
}

func (d *decoder) decode(node *yaml.Node, key string, target reflect.Value) error {
	d.values++
	d.depth++
	defer func() { d.depth-- }()
	if d.values > maxValues || d.depth > maxDepth {
		return mistake(node, "", "the pipeline is too large or too deeply nested")
	}
	if node.Kind == yaml.AliasNode {
		return d.decode(node.Alias, key, target)
	}
	d.lines[key] = node.Line
	if strings.Contains(key, ".read.csv.") || strings.HasPrefix(key, "read.csv.") {
		if handled, err := decodeCSV(node, key, target); handled {
			return err
		}
	}
	if node.ShortTag() == nullTag {
		return nil
	}
	if handled, err := d.decodeSpecial(node, key, target); handled {
		return err
	}
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return d.decode(node, key, target.Elem())
	case reflect.Struct:
		return d.decodeStruct(node, key, target)
	case reflect.Map:
		return d.decodeMap(node, key, target)
	case reflect.Slice:
		return d.decodeList(node, key, target)
	case reflect.Interface:
		return d.decodeAny(node, key, target)
	}
	return decodeScalar(node, key, target)
}

// decodeSpecial handles the types that have several spellings.
func (d *decoder) decodeSpecial(node *yaml.Node, key string, target reflect.Value) (bool, error) {
	scalar := node.Kind == yaml.ScalarNode
	switch value := target.Addr().Interface().(type) {
	case *URIs:
		*value = URIs{node.Value}
		return scalar, nil
	case *Expression:
		if scalar {
			return false, nil
		}
		var tree any
		if err := d.decodeAny(node, key, reflect.ValueOf(&tree).Elem()); err != nil {
			return true, err
		}
		text, err := json.Marshal(tree)
		*value = Expression(text)
		return true, err
	case *Partitioning:
		value.None = node.Value == "none"
		if scalar && !value.None && node.Value != "hive" {
			return true, mistake(node, key, "%q is not hive, none or {hive: FIELDS}", node.Value)
		}
		return scalar, nil
	case *Mode:
		if scalar {
			value.Kind = ModeKind(node.Value)
			return true, nil
		}
		return true, d.decodeMode(node, key, value)
	case **Duration: // an optional duration may be zero
		*value = new(Duration)
		if err := (*value).UnmarshalText([]byte(node.Value)); err != nil || **value < 0 {
			return true, mistake(node, key, "%q is not a duration such as 90s, 24h or 7d", node.Value)
		}
		return true, nil
	}
	return false, nil
}

// decodeCSV handles the values of a csv block that YAML or the usual rules would take for absent.
func decodeCSV(node *yaml.Node, key string, target reflect.Value) (bool, error) {
	isNull := node.ShortTag() == nullTag
	switch {
	case node.Kind != yaml.ScalarNode:
	case isNull && strings.HasSuffix(key, "]"): // the word NULL, among null_values
		target.SetString(strings.Replace(node.Value, "<nil>", "null", 1))
		return true, nil
	case node.Value == "0" && target.Kind() == reflect.Int:
		return true, nil
	case node.Value == "" && target.Kind() == reflect.String && !strings.HasSuffix(key, "]"):
		return true, mistake(node, key, "is empty: give a character in quotes, or none for no quote or escape")
	}
	return false, nil
}

// decodeMode reads {NAME: OPTIONS}, where the options may be left out.
func (d *decoder) decodeMode(node *yaml.Node, key string, mode *Mode) error {
	entries, err := d.entries(node, key)
	if err != nil {
		return err
	}
	*mode = Mode{Kind: ModeAddColumns}
	if len(entries) > 0 {
		mode.Kind = ModeKind(entries[0].key.Value)
	}
	switch mode.Kind {
	case ModeAddColumns:
		mode.AddColumns = &AddColumns{}
	case ModeSync:
		mode.Sync = &Sync{}
	case ModeMerge:
		mode.Merge = &Merge{}
	}
	if err := d.decodeStruct(node, key, reflect.ValueOf(mode).Elem()); err != nil || len(entries) <= 1 {
		return err
	}
	return mistake(entries[1].key, key, "a stage has one mode, and this names %s and %s", mode.Kind, entries[1].key.Value)
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping, with YAML's << merged in. The mapping's own keys win.
func (d *decoder) entries(node *yaml.Node, key string) ([]entry, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.Kind != yaml.MappingNode {
		return nil, mistake(node, key, "expected keys and values, found %s", describe(node))
	}
	var own []entry
	var merged []*yaml.Node
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0], pair[1]
		switch {
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case name.ShortTag() == "!!merge":
			merged = append(merged, value)
		case name.Kind != yaml.ScalarNode:
			return nil, mistake(name, key, "a key must be text, not %s", describe(name))
		case seen[name.Value]:
			return nil, mistake(name, key, "the key %q is given twice", name.Value)
		default:
			seen[name.Value] = true
			own = append(own, entry{name, value})
		}
	}
	for _, source := range merged {
		if d.values += 100; d.values > maxValues {
			return nil, mistake(source, key, "the pipeline merges too many mappings")
		}
		inherited, err := d.entries(source, key)
		if err != nil {
			return nil, err
		}
		for _, e := range inherited {
			if !seen[e.key.Value] {
				seen[e.key.Value] = true
				own = append(own, e)
			}
		}
	}
	return own, nil
}

func child(key, name string) string { return strings.TrimPrefix(key+"."+name, ".") }

func (d *decoder) decodeStruct(node *yaml.Node, key string, target reflect.Value) error {
	entries, err := d.entries(node, key)
	if err != nil {
		return err
	}
	var names []string
	fields := map[string]reflect.Value{}
	for field, value := range target.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" {
			names, fields[name] = append(names, name), value
		}
	}
	for _, e := range entries {
		field, known := fields[e.key.Value]
		if !known {
			return &Error{Line: e.key.Line, Key: key, Err: unknownKey(e.key.Value, names)}
		}
		if err := d.decode(e.value, child(key, e.key.Value), field); err != nil {
			return err
		}
		d.lines[child(key, e.key.Value)] = e.key.Line
	}
	return nil
}

func unknownKey(name string, valid []string) error {
	if reason, refused := refusedKeys[name]; refused {
		return errors.New(reason)
	}
	if nearest := arrowx.Nearest(name, valid); nearest != "" {
		return fmt.Errorf("unknown key %q; did you mean %q?", name, nearest)
	}
	return fmt.Errorf("unknown key %q; the keys here are %s", name, strings.Join(valid, ", "))
}

func (d *decoder) decodeMap(node *yaml.Node, key string, target reflect.Value) error {
	entries, err := d.entries(node, key)
	if err != nil {
		return err
	}
	target.Set(reflect.MakeMap(target.Type()))
	for _, e := range entries {
		value := reflect.New(target.Type().Elem()).Elem()
		if err := d.decode(e.value, child(key, e.key.Value), value); err != nil {
			return err
		}
		target.SetMapIndex(reflect.ValueOf(e.key.Value), value)
	}
	return nil
}

func (d *decoder) decodeList(node *yaml.Node, key string, target reflect.Value) error {
	if node.Kind != yaml.SequenceNode {
		return mistake(node, key, "expected a list such as [a, b], found %s", describe(node))
	}
	// An empty list of columns would be lost in transit and then mean all of them.
	if len(node.Content) == 0 && strings.HasSuffix(key, ".columns") && target.Type() == reflect.TypeFor[[]string]() {
		return mistake(node, key, "the list is empty; name a column or leave the key out")
	}
	target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := d.decode(item, fmt.Sprintf("%s[%d]", key, i), target.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// decodeAny produces JSON's values, keeping every digit of a number.
func (d *decoder) decodeAny(node *yaml.Node, key string, target reflect.Value) error {
	var value any = node.Value
	var err error
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		var mapping map[string]any
		err = d.decodeMap(node, key, reflect.ValueOf(&mapping).Elem())
		value = mapping
	case node.Kind == yaml.SequenceNode:
		var list []any
		err = d.decodeList(node, key, reflect.ValueOf(&list).Elem())
		value = list
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(node.Value)):
		value = json.Number(node.Value)
	case tag == "!!int" || tag == "!!float" || tag == "!!bool":
		err = node.Decode(&value)
		if number, ok := value.(float64); ok && (math.IsNaN(number) || math.IsInf(number, 0)) {
			value = fmt.Sprint(number) // JSON has no such numbers
		}
	}
	target.Set(reflect.ValueOf(value))
	return err
}

func decodeScalar(node *yaml.Node, key string, target reflect.Value) error {
	if node.Kind != yaml.ScalarNode {
		return mistake(node, key, "expected a single value, found %s", describe(node))
	}
	switch target.Kind() {
	case reflect.String:
		target.SetString(node.Value)
		return nil
	case reflect.Bool:
		var value bool
		if (&yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}).Decode(&value) != nil {
			return mistake(node, key, "%q is not true or false", node.Value)
		}
		target.SetBool(value)
		return nil
	}
	number, err := parseNumber(node.Value, target.Type())
	switch {
	case err != nil:
		return mistake(node, key, "%w", err)
	case number <= 0: // zero would be lost in transit and then mean the default
		return mistake(node, key, "must be above zero, not %s", node.Value)
	case target.CanUint() && !target.OverflowUint(uint64(number)):
		target.SetUint(uint64(number))
	case target.CanInt() && !target.OverflowInt(number):
		target.SetInt(number)
	default:
		return mistake(node, key, "%s is too large", node.Value)
	}
	return nil
}

func parseNumber(text string, kind reflect.Type) (int64, error) {
	switch kind {
	case reflect.TypeFor[Duration]():
		var duration Duration
		err := duration.UnmarshalText([]byte(text))
		return int64(duration), err
	case reflect.TypeFor[Size]():
		size, err := parseSize(text)
		return int64(size), err
	}
	digits := strings.ReplaceAll(text, "_", "")
	if number, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return number, nil
	}
	// People write 1e6, and some JSON writers 1000.0.
	if number, err := strconv.ParseFloat(digits, 64); err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
		return int64(number), nil
	}
	return 0, fmt.Errorf("%q is not a whole number", text)
}

// describe never quotes a value, which could be a misplaced secret.
func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	}
	return "a single value"
}

// unmarshal decodes JSON as strictly as a file, but without lines, which mean nothing in a payload.
func unmarshal(data []byte, target any) error {
	node, err := parseJSON(data)
	if err == nil {
		err = newDecoder().decode(node, "", reflect.ValueOf(target).Elem())
	}
	if located, ok := errors.AsType[*Error](err); ok {
		located.Line = 0
	}
	return err
}

// UnmarshalJSON accepts every spelling that a pipeline file does, and refuses unknown keys.
func (p *Pipeline) UnmarshalJSON(data []byte) error { return unmarshal(data, p) }

// UnmarshalJSON decodes one stage like [Pipeline.UnmarshalJSON].
func (s *Stage) UnmarshalJSON(data []byte) error { return unmarshal(data, s) }
