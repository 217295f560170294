package s3test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// supervisor runs its arguments until its standard input closes, which happens however the test
// binary ends, and then removes the working directory. No TestMain is needed.
const supervisor = `trap '' INT; "$@" >log 2>&1 </dev/null & read -r _; kill -9 $!; wait; rm -rf "$PWD" $LITTER`

const startTimeout = 90 * time.Second

// Process is a server that lasts as long as the test binary.
type Process struct {
	dir   string
	leash io.Closer
}

// leashes keeps the garbage collector from closing the supervisors' input.
var leashes sync.Map

// Spawn starts a server in dir, a scratch folder that is removed with it, as is any
// litter: files that it makes elsewhere, whose paths have no spaces.
func Spawn(dir string, litter []string, argv ...string) (*Process, error) {
	cmd := exec.Command("sh", append([]string{"-c", supervisor, "sh"}, argv...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LITTER="+strings.Join(litter, " "))
	leash, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	leashes.Store(cmd, leash)
	return &Process{dir, leash}, cmd.Start()
}

// Await polls until ready succeeds. Failing that, it stops the server and returns the end of its log.
func (p *Process) Await(ready func() error) error {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(100 * time.Millisecond) {
		err := ready()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			log, _ := os.ReadFile(filepath.Join(p.dir, "log"))
			p.leash.Close()
			return fmt.Errorf("the server did not get ready: %w\n%s", err, log[max(0, len(log)-2000):])
		}
	}
}
