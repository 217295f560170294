package tests

import (
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

const module = "github.com/lanceflow/lanceflow/"

// layers matches our packages from the top down. None imports from a layer above its own.
var layers = []string{
	`cmd|examples|bench|tests`,
	`internal/commands`,
	`starter|worker`,
	`internal/job/host`,
	`activities|workflows`,
	`internal/job/(engine|catalog|trial)`,
	`internal/job/kind/\w+`,
	`internal/job|transform|assets`,
	`dataset|pipeline`,
	`lanceio`,
	`expr`,
	`internal/foundation|python`,
	`internal/testkit`,
}

// unlinked says what a package must not depend on, even through others.
var unlinked = map[string]string{
	`pipeline|workflows`:          `^os/exec$|aws|azure|Azure|cloud\.google|gocloud`,
	`lanceio|dataset|expr`:        `go\.temporal`,
	`internal/job/engine`:         `go\.temporal|^(lanceio|dataset)$|^internal/job/kind/`,
	`cmd|worker|starter|examples`: `^internal/testkit`,
	`internal/commands/ballast`:   `.`,
}

func within(pattern, name string) bool {
	return regexp.MustCompile(`^(` + pattern + `)(/|$)`).MatchString(name)
}

func TestImportsPointDown(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}};{{.Name}};{{join .Imports " "}};{{join .Deps " "}}`, "./...")
	list.Dir = testenv.Root()
	output, err := list.Output()
	require.NoError(t, err)
	layerOf := func(name string) int {
		for i, pattern := range layers {
			if within(pattern, name) {
				return i
			}
		}
		require.Failf(t, "a package has no layer", name)
		return 0
	}

	named := map[string]string{}
	for line := range strings.Lines(string(output)) {
		fields := strings.Split(line, ";")
		name := strings.TrimPrefix(fields[0], module)
		if fields[1] != "main" {
			assert.Empty(t, named[path.Base(name)], "has the name of %s", name)
			named[path.Base(name)] = name
		}
		for imported := range strings.FieldsSeq(fields[2]) {
			if ours, found := strings.CutPrefix(imported, module); found {
				assert.LessOrEqual(t, layerOf(name), layerOf(ours), "%s imports %s", name, ours)
			}
		}
		for packages, banned := range unlinked {
			if within(packages, name) {
				banned := regexp.MustCompile(banned)
				for dependency := range strings.FieldsSeq(strings.ReplaceAll(fields[3], module, "")) {
					assert.NotRegexp(t, banned, dependency, "%s depends on it", name)
				}
			}
		}
	}
	require.Contains(t, named, "engine")
}
