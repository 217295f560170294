package table

import (
	"fmt"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Conflict is another writer's commit that rules out ours. It has the fields of lanceio.ConflictError.
type Conflict struct {
	URI       string
	Version   uint64
	Operation string
	Reason    string
	Retryable bool
}

func (c *Conflict) Error() string {
	return fmt.Sprintf("conflict with version %d (%s) of %s: %s", c.Version, c.Operation, c.URI, c.Reason)
}

// Unwrap gives the error its kind: repeating the same commit cannot cure it.
func (c *Conflict) Unwrap() error { return failure.Conflict.Errorf("%s", c.Reason) }

// Final returns a conflict with c that planning again would not cure.
func (c *Change) Final(format string, args ...any) *Conflict {
	return &Conflict{Version: c.Version, Operation: string(c.Operation), Reason: fmt.Sprintf(format, args...)}
}

// Retryable returns a conflict with c that planning again cures.
func (c *Change) Retryable(format string, args ...any) *Conflict {
	conflict := c.Final(format, args...)
	conflict.Retryable = true
	return conflict
}

// Opaque returns a conflict if c is a commit whose effects we cannot judge.
func (c *Change) Opaque() *Conflict {
	switch c.Operation {
	case Unknown:
		return c.Final("its transaction is missing or of an unknown kind, so it cannot be shown to be compatible")
	case UpdateMemWalState:
		return c.Final("it changed the dataset's write-ahead log")
	}
	return nil
}

// Replaced returns a conflict if the rows from before c may be gone.
func (c *Change) Replaced() *Conflict {
	switch c.Operation {
	case Overwrite:
		return c.Final("the dataset was overwritten after this write was planned")
	case Restore:
		return c.Final("an earlier version was restored after this write was planned")
	}
	return c.Opaque()
}
