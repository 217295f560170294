package pipeline

import (
	"fmt"
	"strings"
)

// Error is a mistake in a pipeline.
type Error struct {
	// File and Line are set when the pipeline came from a file.
	File string
	Line int
	// Key is the path to the mistake, such as "stages[0].write.mode".
	Key string
	Err error
}

func (e *Error) Error() string {
	var parts []string
	if e.File != "" {
		parts = append(parts, e.File)
	}
	if e.Line > 0 {
		parts = append(parts, fmt.Sprintf("line %d", e.Line))
	}
	if e.Key != "" {
		parts = append(parts, e.Key)
	}
	return strings.Join(append(parts, e.Err.Error()), ": ")
}

func (e *Error) Unwrap() error { return e.Err }
