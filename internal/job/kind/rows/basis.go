package rows

import (
	"context"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/pipeline"
)

func overwritesLatest(stage pipeline.Stage) bool {
	return stage.Write.Mode.Kind == pipeline.ModeOverwrite && stage.Read.Version == "" && flow.ReadsTarget(stage)
}

// basis returns the version after which an overwrite must undo no change, because its rows come from the target. Otherwise it returns 0.
func basis(ctx context.Context, d *flow.Draft) (uint64, error) {
	write := d.Stage.Write
	if write.Mode.Kind != pipeline.ModeOverwrite || d.Dataset == nil {
		return 0, nil
	} else if overwritesLatest(d.Stage) {
		return d.Source.Version(), nil
	}
	ancestor := ancestorIn(write.URI, d.Stage.Read.URI, d.Request.Committed)
	// A tag may lead to the branch that the stage writes.
	readsTarget := flow.ReadsTarget(d.Stage) || storage.SamePlace(d.Source.TableURI(), write.URI)
	if ancestor == nil && !readsTarget {
		return 0, nil
	}
	latest, err := lancetarget.Version(ctx, write.URI)
	if err != nil || latest == 0 {
		return 0, err
	}
	if readsTarget {
		if d.Source.Version() != latest {
			d.Warnings = append(d.Warnings, fmt.Sprintf("read.version is not the latest version of the target, %d, whose rows the overwrite replaces", latest))
		}
		return latest, nil
	}
	history, err := lancetarget.HistorySince(ctx, write.URI, ancestor.Input.Version)
	changed := err == nil && history.ChangesData(d.Request.OwnCommits)
	if err == nil && !changed { // history does not show that it was deleted and made again
		changed, err = flow.HasChanged(ctx, ancestor.Input, d.Request.OwnCommits)
	}
	if changed {
		err = failure.Conflict.Errorf("the rows come from version %d of %s, through stage %q, and overwriting it could undo what others have committed since; "+
			"pass --fresh to start over from its latest version", ancestor.Input.Version, write.URI, ancestor.Result.Name)
	}
	return latest, err
}

// ancestorIn follows a source back through the stages that wrote it, to one that read the latest version of target.
func ancestorIn(target string, source []string, committed []*ledger.Claim) *ledger.Claim {
	for i, claim := range committed {
		wroteSource := slices.ContainsFunc(source, func(uri string) bool { return flow.Reaches(storage.Real(uri), storage.Real(claim.Result.URI), "") })
		if !wroteSource || claim.Input == nil || claim.Input.Table == "" {
			continue
		}
		if storage.SamePlace(claim.Input.Table, target) && !claim.Input.Explicit && !storage.SamePlace(claim.Result.URI, target) {
			return claim
		}
		if ancestor := ancestorIn(target, []string{claim.Input.Table}, slices.Delete(slices.Clone(committed), i, i+1)); ancestor != nil {
			return ancestor
		}
	}
	return nil
}
