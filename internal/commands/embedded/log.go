//go:build !noserver

package embedded

import (
	"errors"
	"fmt"

	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/log/tag"
)

// healthLogger drops the server's log, apart from its errors, which are the only sign that it is stuck.
type healthLogger struct {
	log.Logger
	health *health
}

func newHealthLogger(h *health) healthLogger { return healthLogger{log.NewNoopLogger(), h} }

func (l healthLogger) With(...tag.Tag) log.Logger { return l }

func (l healthLogger) Warn(message string, tags ...tag.Tag) { l.Error(message, tags...) }

func (l healthLogger) Error(message string, tags ...tag.Tag) {
	l.health.logged(withCause(message, tags))
}

func (l healthLogger) Fatal(message string, tags ...tag.Tag) {
	l.health.died(errors.New(withCause(message, tags)))
}

func withCause(message string, tags []tag.Tag) string {
	for _, t := range tags {
		if t.Key() == "error" {
			return fmt.Sprintf("%s: %v", message, t.Value())
		}
	}
	return message
}
