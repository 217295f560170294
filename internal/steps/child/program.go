package child

import (
	"errors"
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
	name := p.Argv[0]
	if filepath.Base(name) != name && !filepath.IsAbs(name) && p.Dir != "" {
		// Not joined, since that would resolve .. without regard to links, and could drop the last separator.
		name = p.Dir + string(filepath.Separator) + name
	}
	_, err := exec.LookPath(name)
	return err
}
