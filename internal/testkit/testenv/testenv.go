// Package testenv finds the outside tools and data that tests need.
// A test skips when one is absent, and fails instead when CI=true.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Root returns the checkout's top folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Missing ends a test that cannot run, saying how to get what it lacks.
func Missing(t testing.TB, what, remedy string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing: %s", what, remedy)
	}
	t.Skipf("%s is missing: %s", what, remedy)
}

// Slow leaves a test out of the quick tier, which go test -short runs.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("not in the quick tier")
	}
}

// Shared returns a path in the folder of test data that lies beside the checkout.
func Shared(t testing.TB, elements ...string) string {
	t.Helper()
	Slow(t)
	path := filepath.Join(append([]string{Root(), "..", "shared"}, elements...)...)
	if _, err := os.Stat(path); err != nil {
		Missing(t, path, "see docs/development.md for how to get the test data")
	}
	return path
}

// ToolsDir returns the folder that scripts/install-tools fills. Its env folder is a conda
// environment with Python, Node and the servers, and its node folder holds LanceDB.
func ToolsDir(t testing.TB) string {
	t.Helper()
	Slow(t)
	dir := os.Getenv("LANCEFLOW_TOOLS")
	if dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			t.Fatal(err)
		}
		dir = filepath.Join(cache, "lanceflow-tools")
	}
	if _, err := os.Stat(filepath.Join(dir, "pins")); err != nil {
		Missing(t, "the test tools folder "+dir, "run scripts/install-tools")
	}
	return dir
}

// Tool returns the path of a program that scripts/install-tools installs, such as python or weed.
func Tool(t testing.TB, name string) string {
	t.Helper()
	return toolIn(t, "env", name)
}

// LlamaTool is [Tool] for the second environment, which has llama-server, and a python with gguf and duckdb.
func LlamaTool(t testing.TB, name string) string {
	t.Helper()
	return toolIn(t, "llama", name)
}

func toolIn(t testing.TB, environment, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(ToolsDir(t), environment, "bin", name))
	if err != nil {
		Missing(t, name, "run scripts/install-tools")
	}
	return path
}
