package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
)

const (
	// exitGrace is how long a process has to end by itself after its input does.
	exitGrace = 3 * time.Second
	// drainGrace bounds the reading of a dead process's pipes, which a daemon that it started may hold open.
	drainGrace = 2 * time.Second
	// surplusWait is how long to listen for more output after a reply.
	surplusWait = 50 * time.Millisecond
)

var errExited = errors.New("exited")

// process is one child. It serves one call at a time.
type process struct {
	cmd     *exec.Cmd
	input   *inputStream
	replies chan reply // closed at the end of stdout
	stderr  *stderrTail
	exited  chan struct{}
	expiry  *time.Timer
	stopped func()

	edition    int  // the pool's, when it started
	warm       bool // it has replied before
	hasResized bool // with another number of rows than it was sent

	// unread is our copy of the child's stdin. What is left in it shows whether a failure can be the last batch's fault.
	unread       *os.File
	ignoredBatch bool
}

// start runs the program. The process counts in running until it is stopped.
func start(program Program, env []string, log *slog.Logger, running *sync.WaitGroup) (*process, error) {
	if len(program.Argv) == 0 {
		return nil, failure.Transform.Wrap(errNoCommand)
	}
	cmd := exec.Command(program.Argv[0], program.Argv[1:]...)
	cmd.Dir = program.Dir
	// Unbuffered, a Python child need not remember to flush, and its stray prints show at once.
	cmd.Env = append(append(cmd.Environ(), "PYTHONUNBUFFERED=1"), env...)
	if path, err := pythonPath(); err != nil {
		log.Warn("A Python script needs its own copy of lanceflow_transform.py, since neither the cache nor the temporary folder can be written", "error", err)
	} else {
		cmd.Env = append(cmd.Env, "PYTHONPATH="+path)
	}

	var ours, theirs [3]*os.File
	var errs [3]error
	theirs[0], ours[0], errs[0] = os.Pipe()
	ours[1], theirs[1], errs[1] = os.Pipe()
	ours[2], theirs[2], errs[2] = os.Pipe()
	defer closeAll(theirs[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	p := &process{cmd: cmd, unread: theirs[0], exited: make(chan struct{}), replies: make(chan reply, 1), stopped: running.Done}
	err := errors.Join(errs[:]...)
	if err == nil {
		widenPipes(ours[0], ours[1])
		started := make(chan error)
		go p.supervise(started, log, ours[1], ours[2])
		err = <-started
	}
	if err != nil {
		closeAll(theirs[0], ours[0], ours[1], ours[2])
		return nil, classifyStart(err)
	}
	running.Add(1)
	p.input = newInputStream(ours[0])
	p.stderr = followStderr(ours[2], log.With("pid", cmd.Process.Pid))
	go readReplies(ours[1], p.replies)
	return p, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

func classifyStart(err error) error {
	switch {
	case errors.Is(err, syscall.E2BIG):
		return failure.Transform.Errorf("its params are too large for an environment variable; pass a file's path instead: %w", err)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOEXEC):
		return failure.Transform.Wrap(err)
	}
	return err
}

// supervise starts the process, and ends its descendants when it ends.
func (p *process) supervise(started chan<- error, log *slog.Logger, outputs ...*os.File) {
	// Linux signals the child when the thread that started it ends, so that thread must not pass to other code.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	endGroup, err := startInGroup(p.cmd, log)
	started <- err
	if err != nil {
		return
	}
	_ = p.cmd.Wait() // ProcessState has the outcome.
	endGroup()
	for _, output := range outputs {
		_ = output.SetReadDeadline(time.Now().Add(drainGrace))
	}
	close(p.exited)
}

// exchange sends a batch and returns the reply. After an error the process must be stopped.
func (p *process) exchange(ctx context.Context, batch arrow.RecordBatch, timeout time.Duration) (arrow.RecordBatch, error) {
	select {
	case early := <-p.replies:
		if early.batch != nil {
			early.batch.Release()
			return nil, errExtraReply
		}
		p.ignoredBatch = true
		return nil, p.outputEnded(early.err)
	default:
	}
	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	// Writing and reading overlap, since either pipe may fill while the child is busy with the other.
	sent := p.input.send(batch)
	var answer arrow.RecordBatch
	var err error
	for replies := p.replies; err == nil && (answer == nil || sent != nil); {
		select {
		case next := <-replies:
			if answer, replies = next.batch, nil; answer == nil {
				err = p.outputEnded(next.err)
			}
		case err = <-sent:
			sent = nil
		case <-deadline.C:
			err = fmt.Errorf("timed out: no reply to a batch of %d rows within %s "+
				"(it must write and flush one batch for each that it reads; raise timeout if it is only slow)", batch.NumRows(), timeout)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err == nil {
		err = p.checkSurplus(answer.NumRows() != batch.NumRows())
	}
	if err != nil && answer != nil {
		answer.Release()
		answer = nil
	}
	p.warm = p.warm || err == nil
	return answer, err
}

var errExtraReply = fatal.Contractf("wrote more batches than it read: it must answer each batch with exactly one " +
	"(pyarrow's write_table writes one for each chunk, so combine them first)")

// checkSurplus catches a reply that comes in several batches, whose first would pass for one that drops rows.
// The next call would notice too, but there may be none. Since it costs a wait, only the first reply
// of a process is checked, and the first with another number of rows.
func (p *process) checkSurplus(isResized bool) error {
	if p.warm && (p.hasResized || !isResized) {
		return nil
	}
	p.hasResized = isResized
	select {
	case next := <-p.replies:
		if next.batch != nil {
			next.batch.Release()
			return errExtraReply
		} else if fatal.Is(next.err) {
			return next.err
		}
	case <-time.After(surplusWait):
	}
	return nil
}

// outputEnded tells a crash from a broken stream.
func (p *process) outputEnded(err error) error {
	if fatal.Is(err) {
		return err
	}
	select {
	case <-p.exited:
		return errExited
	case <-time.After(exitGrace):
		return errors.New("closed its stdout without replying")
	}
}

// stop ends the process and its descendants, by force once grace has passed.
func (p *process) stop(grace time.Duration) {
	defer p.stopped()
	go func() {
		for unwanted := range p.replies {
			if unwanted.batch != nil {
				unwanted.batch.Release()
			}
		}
	}()
	p.input.close(grace)
	select {
	case <-p.exited:
	case <-time.After(grace):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	left, _ := io.Copy(io.Discard, p.unread)
	closeAll(p.unread)
	p.ignoredBatch = p.ignoredBatch || left >= p.input.written
	<-p.stderr.done
	p.stderr.flush()
}

// explain completes an error from exchange, once the process has stopped.
func (p *process) explain(err error) error {
	if errors.Is(err, errExited) {
		verb := "crashed"
		if p.cmd.ProcessState.Success() {
			verb = "exited"
		}
		err = fmt.Errorf("%s without replying (%s)", verb, p.cmd.ProcessState)
		if line := p.stderr.last(); line != "" {
			err = fmt.Errorf("%w: %s", err, line)
		}
	}
	switch {
	case !p.ignoredBatch || fatal.Is(err):
	case p.warm:
		err = fatal.Mark(fmt.Errorf("stopped reading its input: %w", err))
	default:
		err = fatal.Mark(fmt.Errorf("failed to set up, before reading any input: %w", err))
	}
	return p.stderr.attach(err)
}
