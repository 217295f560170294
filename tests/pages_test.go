package tests

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```$")
	// These folders are left by someone who has followed the pages in this checkout.
	madeByAPage = regexp.MustCompile(`lance|^events$`)
	// A command may go on over lines that end in a backslash.
	prompt = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)
)

func readPage(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(testenv.Root(), name))
	require.NoError(t, err)
	return string(text)
}

// newReader returns a workspace with a copy of the examples, and with lanceflow and the folders of these tools on PATH.
func newReader(t *testing.T, tools ...string) *workspace {
	w := newWorkspace(t)
	require.NoError(t, fs.WalkDir(os.DirFS(testenv.Root()), "examples", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			w.write(name, readPage(t, name))
		case madeByAPage.MatchString(entry.Name()):
			return fs.SkipDir
		}
		return nil
	}))
	binary, err := builtBinary()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(w.path("bin"), 0o777))
	require.NoError(t, os.Symlink(binary, w.path("bin", "lanceflow")))
	path := w.path("bin")
	for _, tool := range tools {
		path += ":" + filepath.Dir(tool)
	}
	w.env = []string{"PATH=" + path + ":" + os.Getenv("PATH")}
	return w
}

// follow types the commands of a page's console blocks, and requires the output that the page shows.
// The page's ports give way to free ones, and each text in changes to the one after it.
func (w *workspace) follow(page string, changes ...string) {
	w.t.Helper()
	ports := s3test.FreePorts(3)
	temporal, ui, model := strconv.Itoa(ports[0]), strconv.Itoa(ports[1]), strconv.Itoa(ports[2])
	text := strings.NewReplacer(slices.Concat(changes, []string{
		"lanceflow server &", "lanceflow server --port " + temporal + " --ui-port " + ui + " &", "7233", temporal, "8233", ui, "8081", model,
	})...).Replace(readPage(w.t, page))

	typed := 0
	for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
		if block[1] != "console" {
			continue
		}
		shown := prompt.Split(block[2], -1)[1:]
		for i, command := range prompt.FindAllStringSubmatch(block[2], -1) {
			w.enter(command[1], shown[i])
			typed++
		}
	}
	require.Positive(w.t, typed)
}

// enter runs one command as a shell would, and compares its stdout.
func (w *workspace) enter(command, shown string) {
	w.t.Helper()
	if dir, ok := strings.CutPrefix(command, "cd "); ok {
		w.dir = w.path(dir)
		return
	} else if variable, ok := strings.CutPrefix(command, "export "); ok {
		w.env = append(w.env, variable)
		return
	} else if service, ok := strings.CutSuffix(command, " &"); ok {
		p := w.startProgram("bash", "-c", "exec env "+service)
		w.awaitOutput(p, &p.stdout, outputPattern(shown))
		return
	}
	// A reader repeats these until a scheduled run has ended.
	polls := strings.HasPrefix(command, "lanceflow list")
	want := regexp.MustCompile(outputPattern(shown) + "$")
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		printed := w.startProgram("bash", "-c", command).exits(0).stdout.String()
		if want.MatchString(printed) {
			return
		}
		require.True(w.t, polls && time.Now().Before(deadline), "$ %s\nprinted:\n%s\nand the page shows:\n%s", command, printed, shown)
	}
}

// outputPattern lets "…" stand for any text within a line, or for any lines if it is alone. Columns may have other widths.
func outputPattern(shown string) string {
	pattern := regexp.QuoteMeta(shown)
	pattern = regexp.MustCompile(`(?m)^ *…\n`).ReplaceAllLiteralString(pattern, `(?:.*\n)*`)
	pattern = regexp.MustCompile(` +`).ReplaceAllLiteralString(pattern, " +")
	return "^" + strings.ReplaceAll(pattern, "…", ".*")
}

func TestPageReadme(t *testing.T) {
	t.Parallel()
	w := newReader(t, testenv.Tool(t, "python3"))
	w.follow("README.md", "scripts/lanceflow", "lanceflow")
	require.Equal(t, "[0,0,1,0,0,1,1,0]", column(t, official(t, w.path("captions.lance")), "embedding")[1])
}

func TestPageDocuments(t *testing.T) {
	t.Parallel()
	w := newReader(t, testenv.LlamaTool(t, "llama-server"), testenv.Tool(t, "node"))
	require.NoError(t, os.Symlink(filepath.Join(testenv.ToolsDir(t), "node", "node_modules"), w.path("node_modules")))
	w.follow("docs/documents.md")
}

func TestPageHourly(t *testing.T) {
	t.Parallel()
	w := newReader(t, testenv.Tool(t, "python3"))
	// A tick of the clock would add a run that the page does not show.
	w.follow("docs/hourly.md", "every 1h", "every 36500d")
	require.EqualValues(t, 24_800, official(t, w.path("events.lance")).NumRows())
}

func TestPageGPUWithAStandInModel(t *testing.T) {
	t.Parallel()
	w := newReader(t, testenv.Tool(t, "python3"))
	w.follow("docs/gpu.md")
}

func allPages(t *testing.T) []string {
	pages, err := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	require.NoError(t, err)
	for i, page := range pages {
		pages[i] = "docs/" + filepath.Base(page)
	}
	return append(pages, "README.md")
}

// A block that is marked as in ```yaml file=PATH is a part of that file.
func TestPagesQuoteTheExamples(t *testing.T) {
	for _, page := range allPages(t) {
		for _, block := range fencedBlock.FindAllStringSubmatch(readPage(t, page), -1) {
			if _, file, ok := strings.Cut(block[1], " file="); ok {
				require.Contains(t, readPage(t, file), block[2], page)
			}
		}
	}
}

func TestPagesLinkToWhatExists(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	prose := func(page string) string { return fencedBlock.ReplaceAllString(readPage(t, page), "") }
	for _, page := range allPages(t) {
		for _, found := range link.FindAllStringSubmatch(prose(page), -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			_, err := os.Stat(filepath.Join(testenv.Root(), target))
			require.NoError(t, err, page)
			if found[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(prose(target), -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			require.Contains(t, anchors, found[2], "%s links to %s", page, target)
		}
	}
}
