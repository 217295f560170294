// Package hive reads partition values from key=value folder names.
package hive

import (
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/discover"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

const nullValue = "__HIVE_DEFAULT_PARTITION__"

// Values holds the keys in one file's path, with nil for a null value.
type Values map[string]*string

// Partition is the values that the files of one folder share.
type Partition struct {
	Values Values
	keys   []string // in path order
	file   string   // one of the files, for messages
}

// Parse returns the partition columns and each file's partition. Declared keys come first, then the others
// in order of appearance. These take their type from schema, if it has them, or else from their values.
func Parse(files []discover.File, declared []arrow.Field, schema *arrow.Schema) ([]arrow.Field, []*Partition, error) {
	type folder struct {
		path string
		base int
	}
	byFolder := map[folder]*Partition{}
	byFile := make([]*Partition, len(files))
	var partitions []*Partition
	for i, file := range files {
		if i > 0 && file.Base == files[i-1].Base && slices.Equal(file.Folders, files[i-1].Folders) {
			byFile[i] = byFile[i-1]
			continue
		}
		key := folder{strings.Join(file.Folders, "/"), file.Base}
		if byFolder[key] == nil {
			partition, err := parsePath(file, declared)
			if err != nil {
				return nil, nil, err
			}
			byFolder[key] = partition
			partitions = append(partitions, partition)
		}
		byFile[i] = byFolder[key]
	}
	fields, err := columns(partitions, declared, schema)
	return fields, byFile, err
}

// parsePath reads the folders below the base, and the unbroken run of key=value folders that the base ends in:
// a file keeps its columns when the user names its partition. Higher up, only declared keys count.
func parsePath(file discover.File, declared []arrow.Field) (*Partition, error) {
	start := file.Base
	for start > 0 && strings.Index(file.Folders[start-1], "=") > 0 {
		start--
	}
	p := &Partition{Values: Values{}, file: file.URI}
	for i, name := range slices.Backward(file.Folders) {
		key, text, found := strings.Cut(name, "=")
		if !found || key == "" {
			continue
		}
		key, text = unescape(key), unescape(text)
		earlier, seen := p.Values[key]
		if i < start && (seen || indexOf(declared, key) < 0) {
			continue
		}
		value := &text
		if text == nullValue {
			value = nil
		}
		switch {
		case !utf8.ValidString(key) || !utf8.ValidString(text):
			return nil, failure.BadInput.Errorf("%s: the folder name %s does not decode to UTF-8 text", file.URI, name)
		case !seen:
			p.Values[key] = value
			p.keys = append(p.keys, key)
		case (earlier == nil) != (value == nil) || value != nil && *earlier != text:
			return nil, failure.BadInput.Errorf("%s: the path gives partition key %q two values; set partitioning to none, or rename a folder", file.URI, key)
		}
	}
	slices.Reverse(p.keys)
	return p, nil
}

// unescape decodes %XX but not +. A name that was never escaped, such as 100%, stays as it is.
func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

func indexOf(fields []arrow.Field, name string) int {
	return slices.IndexFunc(fields, func(f arrow.Field) bool { return f.Name == name })
}

func columns(partitions []*Partition, declared []arrow.Field, schema *arrow.Schema) ([]arrow.Field, error) {
	var found []string
	for _, p := range partitions {
		for _, key := range p.keys {
			if !slices.Contains(found, key) {
				found = append(found, key)
			}
		}
	}
	var fields []arrow.Field
	for _, field := range declared {
		if indexOf(fields, field.Name) >= 0 {
			return nil, failure.Invalid.Errorf("partition key %q is declared twice", field.Name)
		}
		if !slices.Contains(found, field.Name) {
			return nil, failure.Invalid.Errorf("partition key %q is declared, but no path has a folder %s=VALUE; the first is %s", field.Name, field.Name, partitions[0].file)
		}
		fields = append(fields, arrow.Field{Name: field.Name, Type: field.Type, Nullable: true, Metadata: field.Metadata})
	}
	for _, key := range found {
		if indexOf(fields, key) < 0 {
			fields = append(fields, arrow.Field{Name: key, Nullable: true})
		}
	}
	for i := range fields {
		if err := settleType(&fields[i], partitions, schema); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func settleType(field *arrow.Field, partitions []*Partition, schema *arrow.Schema) error {
	if schema != nil && schema.HasField(field.Name) {
		inSchema := schema.Field(schema.FieldIndices(field.Name)[0]).Type
		if field.Type != nil && !arrowx.SameType(field.Type, inSchema) {
			return failure.Invalid.Errorf("partition key %q is declared as %s, but the schema has it as %s",
				field.Name, arrowx.FormatType(field.Type), arrowx.FormatType(inSchema))
		}
		field.Type = inSchema
	}
	if field.Type == nil {
		field.Type = infer(field.Name, partitions)
		return nil
	}
	if !literal.Supports(field.Type) {
		return failure.Invalid.Errorf("partition key %q cannot have the type %s", field.Name, arrowx.FormatType(field.Type))
	}
	for _, p := range partitions {
		value, err := literal.Array(field.Type, p.Values[field.Name])
		if err != nil {
			return failure.BadInput.Errorf("%s: partition key %q: %w", p.file, field.Name, err)
		}
		value.Release()
	}
	return nil
}

// infer takes a key for a number only if that loses nothing of its spelling.
func infer(key string, partitions []*Partition) arrow.DataType {
	var inferred arrow.DataType
	for _, p := range partitions {
		text := p.Values[key]
		if text == nil {
			continue
		}
		switch n, err := strconv.ParseInt(*text, 10, 64); {
		case err != nil || strconv.FormatInt(n, 10) != *text:
			return arrow.BinaryTypes.String
		case n < math.MinInt32 || n > math.MaxInt32:
			inferred = arrow.PrimitiveTypes.Int64
		case inferred == nil:
			inferred = arrow.PrimitiveTypes.Int32
		}
	}
	if inferred == nil {
		return arrow.BinaryTypes.String
	}
	return inferred
}
