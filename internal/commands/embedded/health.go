package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// A fault is reported once it has lasted for grace, and then every reminder.
	grace    = 3 * time.Second
	reminder = time.Minute
	// databaseQuiet is how long the database must go without an error to count as working again.
	databaseQuiet = 30 * time.Second
	probeInterval = 250 * time.Millisecond
)

// health notices what Temporal would retry for ever in silence.
type health struct {
	// path is the database's.
	path   string
	report func(err error, fatal bool)

	mu                    sync.Mutex
	database, descriptors fault
	fatal                 error
}

// fault is a run of failures of one kind.
type fault struct {
	err                   error
	first, last, reported time.Time
}

// add notes a failure, and says whether to report it. After a gap longer than quiet, a new run begins.
func (f *fault) add(err error, now time.Time, quiet time.Duration) bool {
	if now.Sub(f.last) > quiet {
		f.first = now
	}
	f.err, f.last = err, now
	if now.Sub(f.first) < grace || now.Sub(f.reported) < reminder {
		return false
	}
	f.reported = now
	return true
}

func (h *health) note(f *fault, err error, quiet time.Duration) {
	h.mu.Lock()
	due := f.add(err, time.Now(), quiet)
	h.mu.Unlock()
	if due {
		h.report(err, false)
	}
}

// sqliteFailure matches SQLite's errors that are about its file. Temporal passes them on only as text.
var sqliteFailure = regexp.MustCompile(`(database or disk is full|disk I/O error|unable to open database file|attempt to write a readonly database|` +
	`database disk image is malformed|file is not a database|database is locked|access permission denied|locking protocol)[^()]*\(\d+\)`)

// databaseError returns what a user needs to know of a failure of the database's file, and nil for any other message.
func (h *health) databaseError(message string) error {
	cause := sqliteFailure.FindString(message)
	if cause == "" {
		return nil
	}
	if limit := fileSizeLimit(); limit != "" && strings.HasPrefix(cause, "disk I/O error") {
		cause += "; " + limit
	}
	return fmt.Errorf("cannot use Temporal's database in the state folder (see --state): %s: %s", h.path, cause)
}

// logged takes an error that the server has logged.
func (h *health) logged(message string) {
	if err := h.databaseError(message); err != nil {
		h.note(&h.database, err, databaseQuiet)
	}
}

// died takes an error for which Temporal, as a program of its own, would exit.
func (h *health) died(err error) {
	err = ExplainLimit(fmt.Errorf("the embedded Temporal server has failed: %w", err))
	h.mu.Lock()
	h.fatal = cmp.Or(h.fatal, err)
	h.mu.Unlock()
	h.report(err, true)
}

// recent returns the latest failure, even one that has not lasted.
func (h *health) recent() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.fatal == nil && time.Since(h.database.last) < databaseQuiet {
		return h.database.err
	}
	return h.fatal
}

// watchDescriptors probes until ctx ends, because a listener that cannot accept logs nothing.
func (h *health) watchDescriptors(ctx context.Context) {
	for ticks := time.Tick(probeInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		// Both ends of a connection between the services are in this process.
		if err := requireDescriptors(2); err != nil {
			h.note(&h.descriptors, err, grace)
		} else {
			h.mu.Lock()
			h.descriptors.last = time.Time{}
			h.mu.Unlock()
		}
	}
}

// requireDescriptors fails unless n more files can be open at once.
func requireDescriptors(n int) error {
	for range n {
		file, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			return ExplainLimit(fmt.Errorf("the embedded Temporal server has run out of file descriptors: %w", errors.Unwrap(err)))
		} else if err == nil {
			defer file.Close()
		}
	}
	return nil
}

// ExplainLimit adds the limit on open files to an error that tells of reaching it, if only in its text.
func ExplainLimit(err error) error {
	limit := openFilesLimit()
	if err == nil || limit == "" {
		return err
	}
	if text := err.Error(); strings.Contains(text, syscall.EMFILE.Error()) && !strings.Contains(text, syscall.ENFILE.Error()) && !strings.Contains(text, limit) {
		return fmt.Errorf("%w; %s", err, limit)
	}
	return err
}
