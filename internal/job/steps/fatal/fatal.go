// Package fatal marks the failures of a transform that no row is to blame for, which on_error: skip must not hide.
package fatal

import (
	"errors"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Mark marks err as not the fault of any row. A retry may still cure it.
func Mark(err error) error { return marked{err} }

// Contractf reports a transform that broke its contract, which is both fatal and permanent.
func Contractf(format string, args ...any) error {
	return Mark(failure.Transform.Errorf(format, args...))
}

// Is reports whether err carries the mark.
func Is(err error) bool {
	_, found := errors.AsType[marked](err)
	return found
}
