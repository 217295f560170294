//go:build unix

package child

import (
	"log/slog"
	"os/exec"
	"syscall"
)

// watchdogScript waits for its stdin to close, as it does however the worker ends, and then kills its own process group.
const watchdogScript = `trap '' HUP INT TERM; read -r _; kill -s KILL 0`

// startInGroup starts cmd in a process group that cannot outlive this process, and returns a function that kills the group.
func startInGroup(cmd *exec.Cmd, log *slog.Logger) (endGroup func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	group := cmd.Process.Pid
	kill := func() { _ = syscall.Kill(-group, syscall.SIGKILL) }

	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if _, err = watchdog.StdinPipe(); err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		log.Warn("No watchdog: if this worker is killed, processes that its transform started may live on", "error", err)
		return kill, nil
	}
	return func() {
		kill()
		_ = watchdog.Wait()
	}, nil
}
