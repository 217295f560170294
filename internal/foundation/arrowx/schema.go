package arrowx

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

// MarshalSchema returns an IPC stream without batches. Equal schemas give equal bytes.
func MarshalSchema(schema *arrow.Schema) []byte {
	var stream bytes.Buffer
	if err := ipc.NewWriter(&stream, ipc.WithSchema(schema)).Close(); err != nil {
		panic(err) // Every Arrow type has an IPC form, and the buffer cannot fail.
	}
	return stream.Bytes()
}

// UnmarshalSchema is the inverse of [MarshalSchema].
func UnmarshalSchema(data []byte) (*arrow.Schema, error) {
	reader, err := ipc.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("reading a stored schema: %w", err)
	}
	defer reader.Release()
	return reader.Schema(), nil
}

// FieldNames lists a schema's columns.
func FieldNames(schema *arrow.Schema) []string {
	names := make([]string, schema.NumFields())
	for i := range names {
		names[i] = schema.Field(i).Name
	}
	return names
}

// Nearest returns the candidate that name is most likely a misspelling of, or "" when none is near.
func Nearest(name string, candidates []string) string {
	nearest, limit := "", min(len(name)/3+1, 4)
	for _, candidate := range candidates {
		distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate))
		if distance <= limit && distance < max(len(name), len(candidate)) {
			nearest, limit = candidate, distance-1
		}
	}
	return nearest
}

// Suggest returns ` (did you mean "x"?)` for the [Nearest] candidate, or "".
func Suggest(name string, candidates []string) string {
	if nearest := Nearest(name, candidates); nearest != "" {
		return fmt.Sprintf(" (did you mean %q?)", nearest)
	}
	return ""
}
