package write

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Result is lanceio.CommitResult, with the version's manifest unless there was nothing to commit.
type Result struct {
	Manifest    *manifest.Manifest
	Version     uint64
	RowsPending int64
	RowsDeleted int64
	Warnings    []string
}

// commit is one call of [Plan.Commit].
type commit struct {
	*Plan
	table *table.Table
	files []File
	// read is the read version, once an attempt has needed it.
	read *manifest.Manifest
	// dropped are the indexes that the last attempt left out.
	dropped []string
	// change is the rest of an update, and deleted counts the rows that its last attempt deleted.
	change  Change
	deleted int64
	// groups are those of a compaction, and warnings what its last attempt had to say of indexes.
	groups   []Rewritten
	warnings []string
}

// Commit publishes files as one version, unless the transaction with this UUID has done so already.
func (p *Plan) Commit(ctx context.Context, uuid string, files []File, properties map[string]string) (Result, error) {
	return p.CommitChange(ctx, uuid, files, Change{}, properties)
}

// CommitChange is [Plan.Commit] with metadata, and with what only an update has.
func (p *Plan) CommitChange(ctx context.Context, uuid string, files []File, change Change, properties map[string]string) (Result, error) {
	if changes, err := p.op.checkFiles(files); err != nil {
		return Result{}, err
	} else if !changes && (!p.writesColumns || len(change.Metadata) == 0) {
		return Result{Version: p.ReadVersion}, nil
	}
	return (&commit{Plan: p, files: files, change: change}).run(ctx, uuid, properties)
}

func (c *commit) run(ctx context.Context, uuid string, properties map[string]string) (_ Result, err error) {
	if c.NeedsHandler && c.Local.Access.Publish == nil {
		return Result{}, failure.Invalid.Errorf("the write to %s was planned with a commit handler, so it must be committed with one", c.URI)
	}
	if c.table, err = c.Table(ctx); err != nil {
		return Result{}, err
	}
	m, err := c.table.Commit(ctx, c.request(uuid, properties))
	if unchanged, ok := errors.AsType[nothingToCommit](err); ok {
		return Result{Version: uint64(unchanged)}, nil
	} else if err != nil {
		return Result{}, err
	}
	return c.conclude(ctx, m), nil
}

func (c *commit) request(uuid string, properties map[string]string) *table.Commit {
	request := &table.Commit{
		Identity:   table.Identity{UUID: uuid, ReadVersion: c.ReadVersion},
		Origin:     c.Origin,
		Properties: map[string]string{},
		Check:      c.check,
		Ready:      c.checkStored,
		Apply: func(ctx context.Context, latest, next *manifest.Manifest, since []*table.Change) (*tablepb.Transaction, error) {
			if len(c.change.Metadata) > 0 {
				next.TableMetadata = withEntries(latest.TableMetadata, c.change.Metadata)
			}
			return c.op.apply(ctx, c, latest, next, since)
		},
	}
	maps.Copy(request.Properties, c.Properties)
	maps.Copy(request.Properties, properties)
	for _, file := range c.files {
		request.Files = append(request.Files, file.Name)
	}
	c.op.identify(&request.Identity)
	if c.ReadVersion == 0 {
		request.Initial = manifest.New(c.version, c.StableRowIDs)
		if c.V1Names {
			request.Naming = manifest.V1
		}
	}
	return request
}

func (c *commit) conclude(ctx context.Context, m *manifest.Manifest) Result {
	result := Result{Manifest: m, Version: m.Version, RowsDeleted: c.deleted, Warnings: c.warnings}
	for _, f := range m.Fragments {
		if c.writesColumns && f.Id > c.LastFragment {
			result.RowsPending += manifest.LiveRows(f)
		}
	}
	for _, name := range c.dropped {
		result.Warnings = append(result.Warnings, fmt.Sprintf("index %q held values that were replaced, and was dropped: build it again", name))
	}
	if !c.SkipCleanup {
		result.Warnings = append(result.Warnings, c.table.TryCleanup(ctx, m)...)
	}
	return result
}

// loadRead reads the version that the write was computed from.
func (c *commit) loadRead(ctx context.Context, latest *manifest.Manifest) (err error) {
	if c.read == nil && latest.Version == c.ReadVersion {
		c.read = latest
	} else if c.read == nil {
		if c.read, err = c.table.Load(ctx, c.ReadVersion); errors.Is(err, table.ErrNotFound) {
			removed := table.Change{Version: c.ReadVersion, Operation: table.Unknown}
			return removed.Retryable("clean-up has removed this version, which the write was computed from")
		}
	}
	return err
}

// checkRecords refuses records that no writer of this plan, or of one with its fingerprint, can have returned.
func (p *Plan) checkRecords(files []File) error {
	known := map[int32]bool{}
	for f := range p.schema.All() {
		known[f.ID] = true
	}
	// An updated row brings along the columns that the plan lacks.
	isForeign := func(id int32) bool { return !known[id] && (!p.updates || id >= p.FirstNewField) }
	names := map[string]bool{}
	for _, file := range files {
		stored := p.dataFile(file)
		fits := validName.MatchString(file.Name) && file.Rows > 0 && file.Rows <= math.MaxUint32 && file.Size > 0 &&
			len(file.FieldIDs) == len(file.ColumnIndices) && (file.BaseID == nil) == (p.baseOf(file) == nil) &&
			!slices.ContainsFunc(stored.Fields, isForeign)
		for _, column := range p.schema.Fields {
			fits = fits && manifest.Holds(stored, column)
		}
		switch {
		case !fits:
			return failure.Invalid.Errorf("the data file %q was not written for this plan", file.Name)
		case names[file.Name]:
			return failure.Invalid.Errorf("the data file %q is given twice", file.Name)
		}
		names[file.Name] = true
	}
	return nil
}

// checkStored makes sure that the files are still there, since anyone's clean-up may take old uncommitted ones.
func (c *commit) checkStored(ctx context.Context) error {
	return table.Each(ctx, c.files, func(ctx context.Context, file File) error {
		dir, err := c.table.DataDir(ctx, c.baseOf(file).message())
		if err != nil {
			return err
		}
		info, err := dir.Stat(ctx, file.Name)
		if errors.Is(err, fs.ErrNotExist) {
			return failure.MissingCoverage.Errorf("the data file %s is gone", dir.URI(file.Name))
		} else if err != nil {
			return err
		}
		if info.Size != file.Size {
			return failure.MissingCoverage.Errorf("the data file %s has %d bytes, not the %d that were written", dir.URI(file.Name), info.Size, file.Size)
		}
		missing, err := blobs.MissingSidecars(ctx, dir, file.Name, file.Sidecars, file.SidecarBytes)
		if missing != "" {
			return failure.MissingCoverage.Errorf("%s", missing)
		}
		return err
	})
}

// dataFile returns the manifest's record of a file.
func (p *Plan) dataFile(file File) *tablepb.DataFile {
	return &tablepb.DataFile{
		Path: file.Name, Fields: slices.Clone(file.FieldIDs), Columns: file.ColumnIndices, Size: uint64(file.Size), BaseId: file.BaseID,
		MajorVersion: 2, MinorVersion: uint32(p.version),
	}
}

// fragments returns one fragment for each file, without an id.
func (p *Plan) fragments(files []File) []*tablepb.Fragment {
	fragments := make([]*tablepb.Fragment, len(files))
	for i, file := range files {
		fragments[i] = &tablepb.Fragment{Files: []*tablepb.DataFile{p.dataFile(file)}, PhysicalRows: uint64(file.Rows)}
		if file.RowIDs != nil {
			fragments[i].RowIds = &tablepb.Fragment_InlineRowIds{InlineRowIds: file.RowIDs}
			fragments[i].CreatedAt = &tablepb.Fragment_InlineCreatedAt{InlineCreatedAt: file.CreatedAt}
		}
		if file.UpdatedAt != nil {
			fragments[i].UpdatedAt = &tablepb.Fragment_InlineUpdatedAt{InlineUpdatedAt: file.UpdatedAt}
		}
	}
	return fragments
}
