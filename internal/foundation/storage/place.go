package storage

import (
	"errors"
	"syscall"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// Real returns a normalized, absolute uri with the symbolic links of a local path followed, as far as they can be.
func Real(uri string) string {
	if l, err := location.Parse(uri); err == nil && l.IsLocal() {
		if resolved, err := resolveLinks(l.Path); err == nil {
			return resolved
		}
	}
	return uri
}

// SamePlace reports whether two normalized, absolute URIs lead to one folder.
func SamePlace(a, b string) bool { return a == b || Real(a) == Real(b) }

// IsFull reports whether a write failed for lack of space.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
