package child

import (
	"bufio"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
)

const (
	tailLines    = 20
	maxLineBytes = 1000
)

// stderrTail logs what a child writes on stderr, and keeps the last lines.
type stderrTail struct {
	done  chan struct{}
	mu    sync.Mutex
	lines []string
}

func followStderr(pipe *os.File, log *slog.Logger) *stderrTail {
	tail := &stderrTail{done: make(chan struct{})}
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
			if line = line[strings.LastIndexByte(line, '\r')+1:]; line == "" {
				continue
			}
			tail.mu.Lock()
			tail.lines = append(tail.lines[max(0, len(tail.lines)-tailLines+1):], line)
			tail.mu.Unlock()
			log.Info(line)
		}
	}()
	return tail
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
