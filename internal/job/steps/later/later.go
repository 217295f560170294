// Package later marks the errors with which a transform asks to be called again after a wait.
package later

import (
	"errors"
	"time"
)

type request struct {
	error
	wait time.Duration
}

func (r request) Unwrap() error { return r.error }

// Mark returns a request to wait, with err, which may be nil, as its reason.
func Mark(err error, wait time.Duration) error {
	if err == nil {
		err = errors.New("asked to wait")
	}
	return request{err, wait}
}

// Wait reports whether err is such a request, and for how long.
func Wait(err error) (time.Duration, bool) {
	r, found := errors.AsType[request](err)
	return r.wait, found
}
