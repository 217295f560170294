// Package tests runs the lanceflow binary end to end, on real Temporal, and asks official Lance about the result.
package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

// patience bounds every wait. It measures nothing, and only ends a test that hangs.
const patience = 3 * time.Minute

var buildDir string

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "lanceflow-build-"); err != nil {
		panic(err)
	}
	code := m.Run()
	os.RemoveAll(buildDir)
	os.Exit(code)
}

// build compiles a main package of this module.
func build(name string, args ...string) (string, error) {
	path := filepath.Join(buildDir, name)
	command := exec.Command("go", append([]string{"build", "-ldflags=-s -w", "-o", path}, args...)...)
	command.Dir, command.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, output)
	}
	return path, nil
}

// builtBinary is made once per run, unless LANCEFLOW_BINARY names one.
var builtBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("LANCEFLOW_BINARY"); path != "" {
		return path, nil
	}
	return build("lanceflow", "./cmd/lanceflow")
})

// workspace is a test's folder, in which commands run.
type workspace struct {
	t   *testing.T
	dir string
	// env is added to each command's environment.
	env []string
}

func newWorkspace(t *testing.T) *workspace {
	testenv.Slow(t)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return &workspace{t: t, dir: dir}
}

func (w *workspace) path(elements ...string) string {
	return filepath.Join(append([]string{w.dir}, elements...)...)
}

// write stores a file, atomically, and returns its path.
func (w *workspace) write(name, content string) string {
	w.t.Helper()
	require.NoError(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o777))
	require.NoError(w.t, os.WriteFile(w.path(name)+".new", []byte(content), 0o666))
	require.NoError(w.t, os.Rename(w.path(name)+".new", w.path(name)))
	return w.path(name)
}

func (w *workspace) remove(name string) {
	w.t.Helper()
	require.NoError(w.t, os.RemoveAll(w.path(name)))
}

func (w *workspace) glob(pattern string) []string {
	w.t.Helper()
	paths, err := filepath.Glob(w.path(pattern))
	require.NoError(w.t, err)
	return paths
}

func (w *workspace) await(what string, happened func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(10 * time.Millisecond) {
		require.True(w.t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// output can be read while its process writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a started command. It is killed when the test ends.
type process struct {
	t              *testing.T
	command        *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

// start runs lanceflow, deaf to the user's own Temporal settings.
func (w *workspace) start(args ...string) *process {
	w.t.Helper()
	binary, err := builtBinary()
	require.NoError(w.t, err)
	return w.startProgram(binary, args...)
}

func (w *workspace) startProgram(program string, args ...string) *process {
	w.t.Helper()
	p := &process{t: w.t, command: exec.Command(program, args...), ended: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "TEMPORAL_") })
	p.command.Env = slices.Concat(inherited, []string{
		"TEMPORAL_CONFIG_FILE=" + w.path("temporal.toml"), "AWS_EC2_METADATA_DISABLED=true", "PROBE_DIR=" + w.dir, "PYTHONDONTWRITEBYTECODE=1",
	}, w.env)
	p.command.Dir, p.command.Stdout, p.command.Stderr, p.command.WaitDelay = w.dir, &p.stdout, &p.stderr, time.Second
	require.NoError(w.t, p.command.Start())
	go func() {
		_ = p.command.Wait()
		close(p.ended)
	}()
	w.t.Cleanup(p.kill)
	return p
}

func (p *process) signal(signal syscall.Signal) { _ = p.command.Process.Signal(signal) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// exits waits for the process and requires its status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.signal(syscall.SIGQUIT)
		<-p.ended
	}
	require.Equal(p.t, status, p.command.ProcessState.ExitCode(), "%v\nstdout: %s\nstderr: %s", p.command.Args[1:], p.stdout.String(), p.stderr.String())
	return p
}

// decode requires success and reads stdout as JSON.
func decode[T any](p *process) (value T) {
	p.t.Helper()
	require.NoError(p.t, json.Unmarshal([]byte(p.exits(0).stdout.String()), &value), p.stdout.String())
	return value
}

// lanceflow runs a command that must succeed, and returns its stdout.
func (w *workspace) lanceflow(args ...string) string {
	w.t.Helper()
	return w.start(args...).exits(0).stdout.String()
}

// startRun stores a pipeline as pipeline.yaml and starts to run it.
func (w *workspace) startRun(text string, args ...string) *process {
	w.t.Helper()
	return w.start(append([]string{"run", w.write("pipeline.yaml", text), "--json"}, args...)...)
}

// run runs a pipeline that must succeed, and returns the results of its stages.
func (w *workspace) run(text string, args ...string) []pipeline.StageResult {
	w.t.Helper()
	return decode[pipeline.Result](w.startRun(text, args...)).Stages
}

// fails runs a pipeline that must fail with status 1, and returns stderr.
func (w *workspace) fails(text string, args ...string) string {
	w.t.Helper()
	return w.startRun(text, args...).exits(1).stderr.String()
}

// oneStage is a pipeline of one stage, whose keys are given as a YAML flow mapping without the braces.
func oneStage(keys string) string { return "name: job\nstages:\n  - {" + keys + "}\n" }
