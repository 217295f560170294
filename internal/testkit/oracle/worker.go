package oracle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"
)

const (
	operationTimeout = 3 * time.Minute
	stderrKept       = 4 << 10
)

// worker is a child process that answers each line of JSON with one line. It restarts after a crash.
type worker struct {
	name      string
	argv, env []string

	mu       sync.Mutex
	cmd      *exec.Cmd
	requests *json.Encoder
	replies  *json.Decoder
	stderr   tail
}

func (w *worker) start() error {
	cmd := exec.Command(w.argv[0], w.argv[1:]...)
	cmd.Env, cmd.Stderr = w.env, &w.stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	w.cmd, w.requests, w.replies = cmd, json.NewEncoder(stdin), json.NewDecoder(stdout)
	return nil
}

func (w *worker) stop() {
	if w.cmd != nil {
		_ = w.cmd.Process.Kill()
		_ = w.cmd.Wait()
		w.cmd = nil
	}
}

func (w *worker) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop()
}

func (w *worker) exchange(request map[string]any) (version uint64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cmd == nil {
		if err := w.start(); err != nil {
			return 0, err
		}
	}
	w.stderr.take()
	process := w.cmd.Process
	defer time.AfterFunc(operationTimeout, func() { _ = process.Kill() }).Stop()

	var reply struct {
		Version uint64
		Error   string
	}
	if err = w.requests.Encode(request); err == nil {
		err = w.replies.Decode(&reply)
	}
	if err != nil {
		w.stop()
		return 0, fmt.Errorf("crashed or timed out: %w\n%s", err, w.stderr.take())
	}
	if reply.Error != "" {
		return 0, errors.New(reply.Error + "\n" + w.stderr.take())
	}
	return reply.Version, nil
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-stderrKept):]
	return len(p), nil
}

func (t *tail) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.text)
	t.text = nil
	return text
}
