package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/commands/inspect"
	"github.com/lanceflow/lanceflow/internal/commands/render"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
)

type cat struct {
	source         inspect.Source
	query          inspect.Query
	filter, format string
}

func newCatCommand() *cobra.Command {
	var c cat
	command := &cobra.Command{
		Use:   "cat URI",
		Short: "Print the rows of a Lance dataset, or of a file, folder or glob",
		Example: `  lanceflow cat events.lance --limit 10
  lanceflow cat raw/ --columns id,amount --filter "year = 2026 AND amount > 100" --format jsonl`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			c.source.URI = args[0]
			return printSource(func() error { return c.execute(command) })
		},
	}
	registerSource(command, &c.source)
	flags := command.Flags()
	flags.StringSliceVar(&c.query.Columns, "columns", nil, "print only these `NAMES`, separated by commas")
	flags.StringVar(&c.filter, "filter", "", "print only the rows for which this `EXPRESSION` is true")
	flags.Int64Var(&c.query.Limit, "limit", 0, "stop after `N` rows (default: all)")
	flags.StringVar(&c.format, "format", "table", "the output's `FORMAT`: table, jsonl or arrow (an IPC stream)")
	return command
}

func (c *cat) execute(command *cobra.Command) (err error) {
	write, err := c.writer()
	if err != nil {
		return err
	}
	given := command.Flags().Changed
	switch {
	case given("columns") && len(c.query.Columns) == 0:
		return usagef("--columns needs at least one name")
	case c.query.Limit < 0:
		return usagef("--limit cannot be negative")
	case !given("limit"):
		c.query.Limit = inspect.NoLimit
	}
	for i, name := range c.query.Columns {
		c.query.Columns[i] = strings.TrimSpace(name)
	}
	if given("filter") {
		if c.query.Filter, err = expr.Parse(c.filter); err != nil {
			return usagef("--filter: %w", err)
		}
	}
	rows, err := inspect.Rows(command.Context(), c.source, c.query)
	if err != nil {
		return err
	}
	defer rows.Release()
	growPipe(os.Stdout)
	err = write(os.Stdout, rows)
	for _, warning := range inspect.Warnings(rows) {
		fmt.Fprintln(os.Stderr, "warning:", text.Terminal(warning))
	}
	return err
}

func (c *cat) writer() (func(io.Writer, array.RecordReader) error, error) {
	switch c.format {
	case "table":
		return func(out io.Writer, rows array.RecordReader) error { return render.Table(out, rows, screenWidth()) }, nil
	case "jsonl":
		return render.JSONLines, nil
	case "arrow":
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return nil, usagef("--format arrow is binary: redirect it to a file or a pipe")
		}
		return render.Arrow, nil
	}
	return nil, usagef("unknown --format %q: use table, jsonl or arrow", c.format)
}

// screenWidth returns 0 if there is no limit.
func screenWidth() int {
	if width, err := strconv.Atoi(os.Getenv("COLUMNS")); err == nil && width > 0 {
		return width
	}
	width, _, _ := term.GetSize(int(os.Stdout.Fd()))
	return max(width, 0)
}

func registerSource(command *cobra.Command, source *inspect.Source) {
	flags := command.Flags()
	flags.StringVar(&source.Version, "version", "", "a Lance dataset's `VERSION` number or tag (default: the latest)")
	flags.StringVar(&source.Format, "input-format", "", "the source's `FORMAT`, if its names do not show it: "+sourceformat.Choices())
}

// printSource runs a command that prints. A reader that stops early, as head does, is no
// failure, and a mistake in a column's name or a filter is a usage error.
func printSource(run func() error) error {
	signal.Ignore(syscall.SIGPIPE)
	err := run()
	if write, ok := errors.AsType[*fs.PathError](err); ok && write.Path == os.Stdout.Name() && errors.Is(write, syscall.EPIPE) {
		return nil
	}
	if kind, _ := failure.KindOf(err); kind == failure.Invalid {
		return usageError{err}
	}
	return err
}
