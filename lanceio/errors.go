package lanceio

import (
	"errors"

	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

var (
	// ErrNotFound means that a dataset, a version or a tag does not exist, or no longer does.
	ErrNotFound = table.ErrNotFound

	// ErrExists means that [Create] found a dataset. The call has published nothing.
	ErrExists = table.ErrExists

	// ErrOutcomeUnknown means that a commit may have landed or not. Keep its data files, and find out by
	// repeating it with the same UUID or with [FindCommit]. After any other error the call has published nothing.
	ErrOutcomeUnknown = table.ErrOutcomeUnknown
)

// ConflictError reports another writer's commit that rules out ours. The call has published nothing.
type ConflictError struct {
	URI string
	// Version is the other commit, and Operation its kind, as in [Version].
	Version   uint64
	Operation string
	Reason    string
	// Retryable is set if planning again from the latest version gets past the other commit.
	// Files need not be written again if [WritePlan.Fingerprint] stays the same and, for [AddColumns],
	// so does the [Dataset.Fingerprint] of their inputs.
	Retryable bool
}

func (e *ConflictError) Error() string { return (*table.Conflict)(e).Error() }
func (e *ConflictError) Unwrap() error { return (*table.Conflict)(e).Unwrap() }

// exported replaces a conflict with its public type.
func exported(err error) error {
	if conflict, ok := errors.AsType[*table.Conflict](err); ok && !errors.Is(err, ErrOutcomeUnknown) {
		return (*ConflictError)(conflict)
	}
	return err
}
