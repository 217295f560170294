package write

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Result is lanceio.CommitResult, with the version's manifest unless there was nothing to commit.
type Result struct {
	Manifest    *manifest.Manifest
	Version     uint64
	RowsPending int64
	Warnings    []string
}

// commit is one call of [Plan.Commit].
type commit struct {
	*Plan
	table *table.Table
	files []File
	// dropped are the indexes that the last attempt left out.
	dropped []string
}

// Commit publishes files as one version, unless the transaction with this UUID has done so already.
func (p *Plan) Commit(ctx context.Context, uuid string, files []File, properties map[string]string) (Result, error) {
	if p.NeedsHandler && p.Local.Access.Publish == nil {
		return Result{}, failure.Invalid.Errorf("the write to %s was planned with a commit handler, so it must be committed with one", p.URI)
	}
	if err := p.checkFiles(files); err != nil {
		return Result{}, err
	}
	_, added := p.splitColumns()
	if len(files) == 0 && (p.Mode == Append || p.Mode == AddColumns && len(added.Fields) == 0) {
		return Result{Version: p.ReadVersion}, nil
	} else if len(files) == 0 && p.Mode != AddColumns {
		return Result{}, failure.BadInput.Errorf("there are no rows to write: mode %s refuses to leave %s empty", p.Mode, p.URI)
	}
	t, err := p.Table(ctx)
	if err != nil {
		return Result{}, err
	}
	c := &commit{Plan: p, table: t, files: files}
	m, err := t.Commit(ctx, c.request(uuid, properties))
	if err != nil {
		return Result{}, err
	}
	return c.conclude(ctx, m), nil
}

func (c *commit) request(uuid string, properties map[string]string) *table.Commit {
	request := &table.Commit{
		Identity:   table.Identity{UUID: uuid, ReadVersion: c.ReadVersion, AddsRows: c.Mode != AddColumns},
		Origin:     c.Origin,
		Properties: map[string]string{},
		Check:      c.check,
		Ready:      c.checkStored,
	}
	maps.Copy(request.Properties, c.Properties)
	maps.Copy(request.Properties, properties)
	for _, file := range c.files {
		request.Files = append(request.Files, file.Name)
	}
	switch c.Mode {
	case Append:
		request.Apply = c.append
	case AddColumns:
		request.Apply = (&columnCommit{commit: c}).apply
		if replaced, added := c.splitColumns(); len(replaced.Fields) == 0 {
			request.Columns = added.Names()
		}
	default:
		request.Apply = c.overwrite
	}
	if c.ReadVersion == 0 {
		request.Initial = manifest.New(c.version, c.StableRowIDs)
		if c.V1Names {
			request.Naming = manifest.V1
		}
	}
	return request
}

func (c *commit) conclude(ctx context.Context, m *manifest.Manifest) Result {
	result := Result{Manifest: m, Version: m.Version}
	for _, f := range m.Fragments {
		if c.Mode == AddColumns && f.Id > c.LastFragment {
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

// checkFiles refuses records that no writer of this plan, or of one with its fingerprint, can have returned.
func (p *Plan) checkFiles(files []File) error {
	known := map[int32]bool{}
	for f := range p.schema.All() {
		known[f.ID] = true
	}
	names, fragments := map[string]bool{}, map[uint64]bool{}
	for _, file := range files {
		stored := p.dataFile(file, p.FirstNewField)
		fits := validName.MatchString(file.Name) && file.Rows > 0 && file.Rows <= math.MaxUint32 && file.Size > 0 &&
			len(file.FieldIDs) == len(file.ColumnIndices) && (file.BaseID == nil) == (p.baseOf(file) == nil) &&
			!slices.ContainsFunc(stored.Fields, func(id int32) bool { return !known[id] })
		for _, column := range p.schema.Fields {
			fits = fits && manifest.Holds(stored, column)
		}
		switch {
		case !fits:
			return failure.Invalid.Errorf("the data file %q was not written for this plan", file.Name)
		case names[file.Name]:
			return failure.Invalid.Errorf("the data file %q is given twice", file.Name)
		case p.Mode == AddColumns && fragments[file.Fragment]:
			return failure.Invalid.Errorf("fragment %d is given two data files", file.Fragment)
		}
		names[file.Name], fragments[file.Fragment] = true, true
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
		} else if err == nil && info.Size != file.Size {
			return failure.MissingCoverage.Errorf("the data file %s has %d bytes, not the %d that were written", dir.URI(file.Name), info.Size, file.Size)
		}
		return err
	})
}

// dataFile returns the manifest's record of a file, with its new fields numbered from firstNewField.
func (p *Plan) dataFile(file File, firstNewField int32) *tablepb.DataFile {
	ids := slices.Clone(file.FieldIDs)
	for i, id := range ids {
		if p.Mode == AddColumns && id >= file.FirstNewField {
			ids[i] += firstNewField - file.FirstNewField
		}
	}
	return &tablepb.DataFile{
		Path: file.Name, Fields: ids, Columns: file.ColumnIndices, Size: uint64(file.Size), BaseId: file.BaseID,
		MajorVersion: 2, MinorVersion: uint32(p.version),
	}
}

// fragments returns one fragment for each file, without an id.
func (c *commit) fragments() []*tablepb.Fragment {
	fragments := make([]*tablepb.Fragment, len(c.files))
	for i, file := range c.files {
		fragments[i] = &tablepb.Fragment{Files: []*tablepb.DataFile{c.dataFile(file, 0)}, PhysicalRows: uint64(file.Rows)}
	}
	return fragments
}

func (c *commit) append(_ context.Context, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
	operation := &tablepb.Append{Fragments: c.fragments()}
	return &tablepb.Transaction{Operation: &tablepb.Transaction_Append{Append: operation}},
		next.AddFragments(operation.Fragments, latest.NextFragmentID())
}

func (c *commit) overwrite(_ context.Context, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
	operation := &tablepb.Overwrite{Fragments: c.fragments()}
	operation.Fields, operation.SchemaMetadata = c.schema.Proto()
	if latest.Version == 0 {
		next.Config, operation.Config = c.Config, c.Config
	}
	next.Bases, operation.Bases = c.registerBases(latest.Bases)
	next.Schema, next.Fragments, next.Indexes = c.schema, nil, nil
	return &tablepb.Transaction{Operation: &tablepb.Transaction_Overwrite{Overwrite: operation}},
		next.AddFragments(operation.Fragments, latest.NextFragmentID())
}
