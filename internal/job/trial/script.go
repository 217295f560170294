package trial

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/child"
	"github.com/lanceflow/lanceflow/transform"
)

var (
	// beforeScript is what may stand between an interpreter and its script, as in "python3 -u" and "uv run python".
	beforeScript = regexp.MustCompile(`^(-[uBEIOs]+|run|python[0-9.]*)$`)
	scriptName   = regexp.MustCompile(`^[^-:][^:]*\.(py|[cm]?[jt]s|sh|rb|pl|jl|[rR])$`)
)

// checkScript fails if a command's first argument names a script that does not exist. A later argument is left alone,
// since it may be a path in a container or on another host.
func checkScript(name string, t transform.Transform) error {
	command, isCommand := t.(interface{ Program() child.Program })
	if !isCommand || len(command.Program().Argv) == 0 {
		return nil
	}
	program := command.Program()
	arguments := program.Argv[1:]
	first := slices.IndexFunc(arguments, func(argument string) bool { return !beforeScript.MatchString(argument) })
	if first < 0 || !scriptName.MatchString(arguments[first]) {
		return nil
	}
	script := arguments[first]
	if !filepath.IsAbs(script) && program.Dir != "" {
		script = program.Dir + string(filepath.Separator) + script // joining would resolve .. without regard to links
	}
	if _, err := os.Stat(script); err != nil {
		return failure.Transform.Errorf("transform %q cannot find its script: %w", name, err)
	}
	return nil
}
