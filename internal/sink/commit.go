package sink

import (
	"context"
	"errors"

	"github.com/lanceflow/lanceflow/internal/fileset"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Commit is a stage's one transaction.
type Commit struct {
	UUID string
	// Files are in plan order.
	Files      []File
	Properties map[string]string
	Scratch    string
}

// Landed is a commit that is published.
type Landed struct {
	Version uint64
	// Committed is false when there was nothing to publish, and Version is the one that was read.
	Committed   bool
	RowsPending int64
	Warnings    []string
}

// Refusal is the target's state ruling a commit out for good. Nothing was published.
type Refusal struct {
	error
	// Retryable is set when a new plan, on the latest version, gets past it.
	Retryable bool
	// RowsReplaced is set when an overwrite or a restore took the rows away.
	RowsReplaced bool
}

func (r *Refusal) Unwrap() error { return r.error }

// Commit publishes files. Repeating it with the same UUID returns the same version.
func (s *Sink) Commit(ctx context.Context, commit Commit) (Landed, error) {
	if s.layout.Files != nil {
		return s.commitFiles(ctx, commit)
	}
	result, err := s.layout.Dataset.Commit(ctx, commit.UUID, commit.Files, commit.Properties)
	if conflict, ok := errors.AsType[*lanceio.ConflictError](err); ok {
		replaced := conflict.Operation == "Overwrite" || conflict.Operation == "Restore"
		return Landed{}, &Refusal{err, conflict.Retryable, replaced}
	} else if errors.Is(err, lanceio.ErrExists) {
		return Landed{}, &Refusal{error: err}
	}
	return Landed{result.Version, result.Version != s.ReadVersion(), result.RowsPending, result.Warnings}, err
}

// MayHaveBeenCleaned reports whether Lance's clean-up could have taken uncommitted files.
// It spares those that are newer than the latest version.
func (s *Sink) MayHaveBeenCleaned(ctx context.Context) bool {
	if s.layout.Dataset == nil {
		return false
	}
	latest, err := lanceio.Open(ctx, s.write.URI)
	return err == nil && latest.Version() > s.ReadVersion()
}

// Search identifies a commit that was claimed, under any plan.
type Search struct {
	URI, Format string
	Mode        pipeline.ModeKind
	UUID        string
	ReadVersion uint64
	// Files are some of its data files' names.
	Files []string
}

// Find returns a commit if it has landed, and nil if it has not.
func Find(ctx context.Context, search Search) (*Landed, error) {
	if search.Format == pipeline.FormatLanceFiles {
		version, _, err := findChange(ctx, search)
		if version == 0 || err != nil {
			return nil, err
		}
		return &Landed{Version: version, Committed: true}, nil
	}
	version, found, err := lanceio.FindCommit(ctx, search.URI, search.UUID, search.ReadVersion, search.Files)
	if !found || err != nil {
		return nil, err
	}
	landed := &Landed{Version: version, Committed: true}
	if search.Mode == pipeline.ModeAddColumns {
		landed.RowsPending, err = rowsAdded(ctx, search.URI, search.ReadVersion, version)
	}
	return landed, err
}

func findChange(ctx context.Context, search Search) (uint64, map[string]string, error) {
	set, err := fileset.Open(ctx, search.URI)
	if err != nil {
		return 0, nil, err
	}
	return set.Find(ctx, search.UUID, search.ReadVersion)
}

// rowsAdded counts the rows in the fragments that a later version has and an earlier one lacks.
// It is 0 when clean-up has removed either.
func rowsAdded(ctx context.Context, uri string, earlier, later uint64) (int64, error) {
	rows := map[uint64]int64{}
	for _, version := range []uint64{later, earlier} {
		ds, err := lanceio.Open(ctx, uri, lanceio.AtVersion(version))
		if errors.Is(err, lanceio.ErrNotFound) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		for _, fragment := range ds.Fragments() {
			if rows[fragment.ID] = 0; version == later {
				rows[fragment.ID] = fragment.PhysicalRows - fragment.DeletedRows
			}
		}
	}
	var added int64
	for _, n := range rows {
		added += n
	}
	return added, nil
}

// Properties returns those of a commit that landed as this version, or nil if history has lost them.
func Properties(ctx context.Context, search Search, version uint64) (map[string]string, error) {
	if search.Format == pipeline.FormatLanceFiles {
		search.ReadVersion = version - 1
		_, properties, err := findChange(ctx, search)
		return properties, err
	}
	ds, err := lanceio.Open(ctx, search.URI)
	if err != nil {
		return nil, err
	}
	versions, err := ds.Versions(ctx)
	for _, v := range versions {
		if v.UUID == search.UUID {
			return v.Properties, nil
		}
	}
	return nil, err
}
