//go:build !unix

package child

import (
	"log/slog"
	"os/exec"
)

// startInGroup only starts cmd on systems without process groups. The end of its stdin tells it that the worker is gone.
func startInGroup(cmd *exec.Cmd, _ *slog.Logger) (endGroup func(), err error) {
	return func() {}, cmd.Start()
}
