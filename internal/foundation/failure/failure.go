// Package failure marks the errors that a retry cannot cure.
// Any error without a mark is taken to be passing, and is retried.
package failure

import (
	"errors"
	"fmt"
)

// Kind classifies a permanent error. It becomes the failure's type in Temporal, so the values are stable.
type Kind string

// The kinds of permanent error.
const (
	// Invalid is a mistake in a pipeline, an expression, an option or a schema.
	Invalid Kind = "InvalidPipeline"
	// BadInput is a file that is damaged, absent or does not fit its schema.
	BadInput Kind = "BadInput"
	// InputChanged is an input that is no longer what was planned.
	InputChanged Kind = "InputChanged"
	// Unsupported is a valid feature that lanceflow does not implement.
	Unsupported Kind = "Unsupported"
	// Conflict is a target whose state, or another writer's commit, rules out ours.
	Conflict Kind = "Conflict"
	// MissingCoverage is a commit that lacks a shard's receipt or file.
	MissingCoverage Kind = "MissingCoverage"
	// Transform is a transform that broke its contract or declared its error permanent.
	Transform Kind = "TransformFailed"
)

type permanent struct {
	kind Kind
	err  error
}

func (p *permanent) Error() string { return p.err.Error() }
func (p *permanent) Unwrap() error { return p.err }

// Errorf formats a permanent error of this kind, like [fmt.Errorf].
func (k Kind) Errorf(format string, args ...any) error {
	return &permanent{k, fmt.Errorf(format, args...)}
}

// Wrap marks err as permanent. Nil stays nil, and an error that has a kind keeps it.
func (k Kind) Wrap(err error) error {
	if _, marked := KindOf(err); marked || err == nil {
		return err
	}
	return &permanent{k, err}
}

// Is reports whether err is of this kind.
func (k Kind) Is(err error) bool {
	found, _ := KindOf(err)
	return found == k
}

// KindOf reports the kind of the outermost mark in err's chain.
func KindOf(err error) (Kind, bool) {
	if p, ok := errors.AsType[*permanent](err); ok {
		return p.kind, true
	}
	return "", false
}
