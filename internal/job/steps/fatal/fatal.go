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

type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// Outage is [Mark] for a server that cannot be reached. Unlike other such failures, it is first retried in place.
func Outage(err error) error { return Mark(outage{err}) }

// IsOutage reports whether err is one.
func IsOutage(err error) bool {
	_, found := errors.AsType[outage](err)
	return found
}

// Is reports whether err carries the mark.
func Is(err error) bool {
	_, found := errors.AsType[marked](err)
	return found
}
