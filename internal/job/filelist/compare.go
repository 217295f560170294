package filelist

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/glob"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Comparison is how a source differs from what a table has taken in.
type Comparison struct {
	Update
	// Unread is the files to read, which may be none.
	Unread *dataset.Dataset
	Counts pipeline.FileCounts
	// Known counts the files of the list, and Listed those of the source.
	Known, Listed int
	// Emptied are the source's URIs, all of whose files are to be removed.
	Emptied []string
	// RowsReplaced and RowsUnchanged are what a sync wrote for the changed and removed files, and for the others.
	RowsReplaced, RowsUnchanged int64
	// IsFirst is set if the table has no list, and IsRedo if the stage was edited or the table overwritten since it was written.
	IsFirst, IsRedo bool
	// Before has the notes of the list.
	Before   Notes
	Warnings []string

	hasNewSource bool
}

// Compare lists a stage's source, and opens none of its files. The table may be nil. Unless the stage removes
// the rows of files that are gone, they stay on the list.
func Compare(ctx context.Context, job string, stage pipeline.Stage, table *lanceio.Dataset, removes bool) (*Comparison, error) {
	c := &Comparison{Update: Update{Owner: ownerOf(job, stage)}}
	known, err := c.recall(ctx, stage, table)
	if err != nil {
		return nil, err
	}
	var earlier *arrow.Schema
	if c.Known, c.Before = len(known.files), known.Notes; len(c.Chain) > 0 && known.Input != nil {
		if earlier, err = arrowx.UnmarshalSchema(known.Input); err != nil {
			return nil, err
		}
	}
	source, err := flow.ListFiles(ctx, stage.Read, earlier)
	if err != nil {
		return nil, err
	} else if source.Version() != 0 {
		return nil, failure.Invalid.Errorf("%s is a Lance dataset, and only a source of files can be followed file by file; a merge without only_new_files can read it", stage.Read.URI[0])
	}
	var lastChanged, replayed string
	c.Unread = source.Only(func(stamp dataset.Stamp) bool {
		file, isKnown := known.files[stamp.Name]
		delete(known.files, stamp.Name)
		switch c.Listed++; {
		case !isKnown:
			c.Counts.Added++
		case len(c.Chain) > 0 && file.Stamp == stamp.State:
			c.Counts.Unchanged, c.RowsUnchanged = c.Counts.Unchanged+1, c.RowsUnchanged+file.Rows
			replayed = lastChanged
			return false
		default:
			c.Counts.Changed, c.RowsReplaced = c.Counts.Changed+1, c.RowsReplaced+file.Rows
			lastChanged = stamp.Name
		}
		c.Read = append(c.Read, File{URI: stamp.Name, Stamp: stamp.State})
		return true
	})
	if replayed != "" && c.Owner.Mode == pipeline.ModeMerge {
		c.Warnings = append(c.Warnings, replayed+" has changed and is merged again, so its rows replace those from the unchanged files after it")
	}
	if c.hasNewSource && c.Owner.Mode == pipeline.ModeSync {
		if err := c.cede(ctx, table, known); err != nil {
			return nil, err
		}
	}
	for _, gone := range known.sorted() {
		if removes {
			c.Removed, c.Counts.Removed, c.RowsReplaced = append(c.Removed, gone.URI), c.Counts.Removed+1, c.RowsReplaced+gone.Rows
		} else if len(c.Chain) == 0 {
			c.Carried = append(c.Carried, File{URI: gone.URI, Rows: gone.Rows})
		}
	}
	for _, uri := range source.EmptyURIs() {
		if slices.ContainsFunc(c.Removed, covering(uri)) {
			c.Emptied = append(c.Emptied, uri)
		} else if removes && c.Listed > 0 {
			c.Warnings = append(c.Warnings, "no files match "+uri)
		}
	}
	return c, nil
}

// cede takes from the files that an edit has left out of the source those which another stage syncs, as when one is split in two.
// That one would never miss their rows.
func (c *Comparison) cede(ctx context.Context, table *lanceio.Dataset, leftOut *list) error {
	for _, p := range pointersOf(table) {
		if p.key == c.Replaces || p.Mode != pipeline.ModeSync || p.Format != format || len(leftOut.files) == 0 {
			continue
		}
		theirs, err := load(ctx, table.URI(), p.Chain)
		if errors.Is(err, errLost) {
			continue // and so it reads every file again
		} else if err != nil {
			return err
		}
		first := len(c.Ceded)
		for _, file := range leftOut.sorted() {
			if _, isTheirs := theirs.files[file.URI]; isTheirs {
				c.Ceded = append(c.Ceded, file.URI)
				delete(leftOut.files, file.URI)
			}
		}
		if ceded := c.Ceded[first:]; len(ceded) > 0 {
			c.Warnings = append(c.Warnings, fmt.Sprintf("files that have left the source keep their rows, because stage %q of job %q syncs them, such as %s: %d in all",
				p.Stage, p.Job, ceded[0], len(ceded)))
		}
	}
	return nil
}

// recall returns the table's list. It sets Chain only if the stamps on that still vouch for the table's rows.
func (c *Comparison) recall(ctx context.Context, stage pipeline.Stage, table *lanceio.Dataset) (*list, error) {
	p, err := c.Owner.find(table)
	if c.IsFirst = p == nil; c.IsFirst || err != nil {
		return &list{}, err
	}
	c.Replaces, c.hasNewSource = p.key, p.Source != c.Owner.Source
	known, err := load(ctx, table.URI(), p.Chain)
	if errors.Is(err, errLost) {
		c.Warnings = append(c.Warnings, fmt.Sprintf("every file is read again, because %v", err))
		return c.rebuild(ctx, stage, table, p)
	} else if err != nil {
		return nil, err
	}
	overwritten, err := wasOverwritten(ctx, table, p, known)
	switch {
	case err != nil:
		return nil, err
	case overwritten:
		c.Warnings = append(c.Warnings, "every file is read again, because the table has been overwritten")
		for uri := range known.files {
			known.files[uri] = File{URI: uri}
		}
		known.Output = nil
	case p.Mode == pipeline.ModeSync && !table.Schema().HasField(dataset.SourceFileColumn):
		return nil, failure.Invalid.Errorf("%s has lost its column %s, by which sync finds a file's rows: restore a version that has it, or delete the table", table.URI(), dataset.SourceFileColumn)
	case p.Definition == c.Owner.Definition:
		c.Chain = p.Chain
	}
	c.IsRedo = c.Chain == nil
	return known, nil
}

// rebuild makes up for a lost list with the files that the table's rows name, so that those which are gone lose their rows.
func (c *Comparison) rebuild(ctx context.Context, stage pipeline.Stage, table *lanceio.Dataset, p *pointer) (*list, error) {
	known := &list{files: map[string]File{}}
	if p.Mode != pipeline.ModeSync || p.Source != c.Owner.Source {
		return known, nil
	}
	var sources []func(string) bool
	for _, pattern := range stage.Read.URI {
		sources = append(sources, covering(pattern))
	}
	return known, EachRun(ctx, table, nil, func(uri string, addresses []uint64) error {
		if slices.ContainsFunc(sources, func(covers func(string) bool) bool { return covers(uri) }) {
			known.files[uri] = File{URI: uri, Rows: known.files[uri].Rows + int64(len(addresses))}
		}
		return nil
	})
}

// covering returns whether a URI of a source covers a file.
func covering(pattern string) func(file string) bool {
	matches, encloses := glob.Matcher(pattern), glob.Matcher(pattern+"/**")
	return func(file string) bool {
		return strings.HasPrefix(file+"/", pattern+"/") || matches(file) || encloses(file)
	}
}

var errFound = errors.New("found")

// wasOverwritten reports whether the rows that a list vouches for were replaced: table metadata outlives an overwrite.
func wasOverwritten(ctx context.Context, table *lanceio.Dataset, p *pointer, known *list) (bool, error) {
	fragments := table.Fragments()
	for _, fragment := range fragments {
		if slices.ContainsFunc(fragment.Files, func(file lanceio.DataFile) bool { return slices.Contains(known.Witnesses, path.Base(file.URI)) }) {
			return false, nil
		}
	}
	history, err := lancetarget.HistoryOf(ctx, table, p.After)
	isOverwritten, isSure := false, !history.HasGaps()
	for _, commit := range history.Commits() {
		if commit.Operation == "Overwrite" && commit.UUID != p.Transaction {
			isOverwritten, isSure = true, true
		} else if commit.Operation == "Restore" && isOverwritten { // to a version from before it, or after
			isSure = false
		}
	}
	if isSure || err != nil {
		return isOverwritten, err
	}
	// History does not tell. Older writers number an overwrite's fragments from 0, and our fragment 0 was a witness.
	if len(fragments) > 0 && fragments[0].ID == 0 {
		return true, nil
	} else if p.Mode != pipeline.ModeSync {
		return slices.ContainsFunc(known.Output, func(name string) bool { return !table.Schema().HasField(name) }), nil
	}
	// A compaction or a delete leaves some of the rows.
	hadRows := !table.Schema().HasField(dataset.SourceFileColumn)
	for _, file := range known.files {
		hadRows = hadRows || file.Rows > 0
	}
	err = EachRun(ctx, table, nil, func(uri string, _ []uint64) error {
		if _, isOurs := known.files[uri]; isOurs {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return false, nil
	}
	return hadRows, err
}
