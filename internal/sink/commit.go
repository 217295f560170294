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

func refusalOf(conflict *lanceio.ConflictError) *Refusal {
	return &Refusal{conflict, conflict.Retryable, replacesRows(conflict.Operation)}
}

func (r *Refusal) Unwrap() error { return r.error }

// Commit publishes files. Repeating it with the same UUID returns the same version.
func (s *Sink) Commit(ctx context.Context, commit Commit) (Landed, error) {
	if s.layout.Files != nil {
		return s.commitFiles(ctx, commit)
	}
	result, err := s.layout.Dataset.Commit(ctx, commit.UUID, commit.Files, commit.Properties)
	if conflict, ok := errors.AsType[*lanceio.ConflictError](err); ok {
		return Landed{}, refusalOf(conflict)
	} else if errors.Is(err, lanceio.ErrExists) {
		return Landed{}, &Refusal{error: err}
	} else if err != nil {
		return Landed{}, err
	}
	landed := Landed{result.Version, result.Version != s.ReadVersion(), result.RowsPending, result.Warnings}
	switch {
	case s.columns == nil:
	case !landed.Committed:
		landed.RowsPending, err = rowsAppended(ctx, s.write.URI, s.ReadVersion(), 0)
	case landed.RowsPending > 0 && len(s.layout.Existing) > 0:
		// Lance counts all new fragments, and a compaction of those that we left alone is no conflict.
		landed.RowsPending, err = rowsAppended(ctx, s.write.URI, s.ReadVersion(), landed.Version)
	}
	return landed, err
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
	find := lanceio.FindRowsCommit
	if search.Mode == pipeline.ModeAddColumns {
		find = lanceio.FindCommit
	}
	version, found, err := find(ctx, search.URI, search.UUID, search.ReadVersion, search.Files)
	if !found || err != nil {
		return nil, err
	}
	landed := &Landed{Version: version, Committed: true}
	if search.Mode == pipeline.ModeAddColumns {
		landed.RowsPending, err = rowsAppended(ctx, search.URI, search.ReadVersion, version)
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

// Properties returns those of a commit that landed as this version, or nil if history has lost them.
func Properties(ctx context.Context, search Search, version uint64) (map[string]string, error) {
	if search.Format == pipeline.FormatLanceFiles {
		search.ReadVersion = version - 1
		_, properties, err := findChange(ctx, search)
		return properties, err
	}
	history, err := HistorySince(ctx, search.URI, version-1)
	for _, v := range history.commits {
		if v.UUID == search.UUID {
			return v.Properties, nil
		}
	}
	return nil, err
}
