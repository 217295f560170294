package child

import (
	"bufio"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	tailLines    = 20
	maxLineBytes = 1000

	tracebackStart = "Traceback (most recent call last):"
	// holdTime is how long a Python traceback waits to see whether a call fails, and maxHeld how many lines wait with it.
	holdTime = time.Second
	maxHeld  = 1000
)

// stderrTail logs what a child writes on stderr, and keeps the last lines.
// The frames of a failed call's traceback stay out of the log: its error has them, and its retries would repeat them.
type stderrTail struct {
	log  *slog.Logger
	done chan struct{}

	mu          sync.Mutex
	lines       []string
	inTraceback bool
	held        []heldLine
	failedAt    time.Time
}

type heldLine struct {
	text    string
	isFrame bool
}

func followStderr(pipe *os.File, log *slog.Logger) *stderrTail {
	tail := &stderrTail{log: log, done: make(chan struct{})}
	go func() {
		defer close(tail.done)
		defer closeAll(pipe)
		reader := bufio.NewReaderSize(pipe, maxLineBytes)
		for {
			raw, _, err := reader.ReadLine()
			if err != nil {
				return
			}
			// Like a terminal, show only the last state of a progress bar.
			line := strings.TrimRight(strings.ToValidUTF8(string(raw), "?"), " \r")
			if line = line[strings.LastIndexByte(line, '\r')+1:]; line != "" {
				tail.add(line)
			}
		}
	}()
	return tail
}

func (t *stderrTail) add(line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Python joins an exception to its cause with a line that speaks of "the above exception".
	if n := len(t.lines); line == tracebackStart && n > 0 && !strings.Contains(t.lines[n-1], "above exception") {
		if slices.Contains(t.lines, tracebackStart) {
			t.lines = nil
		}
	}
	t.lines = append(t.lines[max(0, len(t.lines)-tailLines+1):], line)

	t.inTraceback = line == tracebackStart || t.inTraceback && line[0] == ' '
	if len(t.held) == 0 && t.inTraceback {
		time.AfterFunc(holdTime, t.flush)
	}
	if t.held = append(t.held, heldLine{line, t.inTraceback}); !t.held[0].isFrame || len(t.held) >= maxHeld {
		t.logHeld()
	}
}

// noteFailure says that a call has failed, and that its error will end with the last lines.
func (t *stderrTail) noteFailure() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failedAt = time.Now()
}

func (t *stderrTail) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.logHeld()
}

func (t *stderrTail) logHeld() {
	isReported := time.Since(t.failedAt) < holdTime+exitGrace
	for _, line := range t.held {
		if !line.isFrame || !isReported {
			t.log.Info(line.text)
		}
	}
	t.held = t.held[:0]
}

func (t *stderrTail) last() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.lines) == 0 {
		return ""
	}
	return t.lines[len(t.lines)-1]
}

// attach adds the last lines to an error. Nil stays nil.
func (t *stderrTail) attach(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil || len(t.lines) == 0 {
		return err
	}
	return fmt.Errorf("%w\nlast lines of its stderr:\n  %s", err, strings.Join(t.lines, "\n  "))
}
