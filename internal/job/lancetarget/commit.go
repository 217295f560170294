package lancetarget

import (
	"context"
	"errors"
	"path"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Commit publishes a change. Repeating it returns the same version. A conflict is a [*kind.Refusal], which
// asks for a new plan if that gets past it.
func Commit(ctx context.Context, plan *lanceio.WritePlan, stage *ledger.Stage, change lanceio.Change, properties map[string]string) (kind.Landed, error) {
	result, err := plan.CommitChange(ctx, ledger.TransactionUUID(stage.ID()), change, properties)
	return kind.Landed{Version: result.Version, Committed: result.Committed, RowsPending: result.RowsPending, Warnings: result.Warnings}, Explain(err)
}

// Provenance returns [provenance.Entries] for the latest version. It reads that only if there can be any.
func Provenance(ctx context.Context, plan *lanceio.WritePlan, stage pipeline.Stage, extent provenance.Extent) (map[string]string, error) {
	if len(definition.Maps(stage)) == 0 && extent == provenance.Some {
		return nil, nil
	}
	var latest *lanceio.Dataset
	if plan.ReadVersion() != 0 {
		var err error
		if latest, err = lanceio.Open(ctx, stage.Write.URI); err != nil && !errors.Is(err, lanceio.ErrNotFound) {
			return nil, err
		}
	}
	return provenance.Entries(latest, stage, plan, extent), nil
}

// Explain turns the error of a commit into what the engine acts on.
func Explain(err error) error {
	conflict, isConflict := errors.AsType[*lanceio.ConflictError](err)
	switch {
	case isConflict && conflict.Retryable:
		err = &kind.Refusal{Err: protocol.PlanOutdated.Errorf("%w", err)}
	case isConflict || errors.Is(err, lanceio.ErrExists):
		err = &kind.Refusal{Err: err}
	}
	return doubt(err)
}

// ExplainRepeatable is [Explain] for a stage that can be planned on any version, even after an overwrite, and be done twice.
func ExplainRepeatable(err error) error {
	if conflict, isConflict := errors.AsType[*lanceio.ConflictError](err); isConflict {
		conflict.Retryable = true
	}
	return Excuse(Explain(err))
}

// Excuse marks a doubt about a commit that can safely be made again.
func Excuse(err error) error {
	if doubt, ok := errors.AsType[*kind.Doubt](err); ok {
		doubt.Harmless = true
	}
	return err
}

// doubt marks an outcome that no retry will tell.
func doubt(err error) error {
	if errors.Is(err, lanceio.ErrOutcomeUnknown) && failure.Conflict.Is(err) {
		return &kind.Doubt{Err: err}
	}
	return err
}

// Search is [lanceio.FindCommit] or a relative.
type Search func(ctx context.Context, uri, uuid string, readVersion uint64, fileNames []string, options ...lanceio.Option) (uint64, bool, error)

// Find is [kind.Kind.Find].
func Find(ctx context.Context, search Search, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	version, found, err := search(ctx, stage.Target(), ledger.TransactionUUID(stage.ID()), claim.ReadVersion, claim.Files)
	if !found || err != nil {
		return nil, doubt(err)
	}
	return &kind.Landed{Version: version, Committed: true}, nil
}

// Properties returns those of the stage's commit, or nil if it is not among these.
func (h History) Properties(stage *ledger.Stage) map[string]string {
	for _, v := range h.commits {
		if v.UUID == ledger.TransactionUUID(stage.ID()) {
			return v.Properties
		}
	}
	return nil
}

// Version returns a dataset's latest version, or 0 if there is none.
func Version(ctx context.Context, uri string) (uint64, error) {
	latest, err := lanceio.Open(ctx, uri)
	if errors.Is(err, lanceio.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return latest.Version(), nil
}

// FirstNaming is [kind.Catalog.FirstNaming] for a dataset.
func FirstNaming(ctx context.Context, uri string, after uint64, matches func(name string) bool) (uint64, error) {
	history, err := HistorySince(ctx, uri, after)
	for _, commit := range history.commits {
		version, err := lanceio.Open(ctx, uri, lanceio.AtVersion(commit.Version))
		if errors.Is(err, lanceio.ErrNotFound) { // a clean-up has come by, after a commit that we have not listed
			return FirstNaming(ctx, uri, commit.Version, matches)
		} else if err != nil {
			return 0, err
		}
		for _, fragment := range version.Fragments() {
			if slices.ContainsFunc(fragment.Files, func(file lanceio.DataFile) bool { return matches(path.Base(file.URI)) }) {
				return commit.Version, nil
			}
		}
	}
	return 0, err
}
