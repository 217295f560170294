// Package fault marks the failures of a transform that no row is to blame for, which on_error: skip must not hide.
package fault

import (
	"errors"

	"github.com/lanceflow/lanceflow/internal/failure"
)

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// Fatal marks err as not the fault of any row. A retry may still cure it.
func Fatal(err error) error { return fatal{err} }

// Contractf reports a transform that broke its contract, which is both fatal and permanent.
func Contractf(format string, args ...any) error {
	return Fatal(failure.Transform.Errorf(format, args...))
}

// IsFatal reports whether err carries the mark.
func IsFatal(err error) bool {
	_, marked := errors.AsType[fatal](err)
	return marked
}
