package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

var errNoCommand = errors.New("its command is empty")

// Program says what to run.
type Program struct {
	Argv []string
	Dir  string
}

// Check fails if there is no such executable.
func (p Program) Check() error {
	if len(p.Argv) == 0 {
		return errNoCommand
	}
	_, err := p.executable()
	return err
}

func (p Program) executable() (string, error) {
	name := p.Argv[0]
	if filepath.Base(name) != name {
		name = p.path(name)
	}
	return exec.LookPath(name)
}

func (p Program) path(name string) string {
	if filepath.IsAbs(name) || p.Dir == "" {
		return name
	}
	// Not joined, since that would resolve .. without regard to links, and could drop the last separator.
	return p.Dir + string(filepath.Separator) + name
}

// stamps change when the executable does, or a file that an argument names.
func (p Program) stamps() []string {
	stamps := make([]string, len(p.Argv))
	for i, argument := range p.Argv {
		name := p.path(argument)
		if i == 0 {
			name, _ = p.executable() // Starting it reports the error.
		}
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			stamps[i] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamps
}
