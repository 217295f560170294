package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/pipeline"
)

// basis says which version of the target the draft's output is computed from. An overwrite of that
// target must not undo what others have committed since.
func (d *draft) basis(ctx context.Context) (sink.Basis, error) {
	write, version := d.Stage.Write, d.Source.Version()
	switch {
	case d.addsColumns():
		return sink.Basis{Version: version, Inputs: d.reads}, nil
	case !d.overwrites():
		return sink.Basis{}, nil
	case write.Format == pipeline.FormatLanceFiles:
		if d.source.Format() != dataset.Lance || version != 0 {
			return sink.Basis{}, nil
		}
		return sink.Basis{Version: d.setVersion, FromTarget: d.setVersion != 0}, nil
	case d.readsTarget() && d.Stage.Read.Version == "":
		return sink.Basis{Version: version, FromTarget: true}, nil
	}
	ancestor := d.earlier.ancestorIn(write.URI, d.Stage.Read.URI)
	if ancestor == nil && !d.readsTarget() {
		return sink.Basis{}, nil
	}
	latest, err := sink.Version(ctx, write)
	if err != nil || latest == 0 {
		return sink.Basis{}, err
	}
	basis := sink.Basis{Version: latest, FromTarget: true}
	if d.readsTarget() {
		if version != latest {
			d.Warnings = append(d.Warnings, fmt.Sprintf("read.version is not the latest version of the target, %d, whose rows the overwrite replaces", latest))
		}
		return basis, nil
	}
	history, err := sink.HistorySince(ctx, write.URI, ancestor.Input.Version)
	if err == nil && history.ChangesData(d.earlier.uuids()) {
		err = failure.Conflict.Errorf("the rows come from version %d of %s, through stage %q, and overwriting it would undo what others have committed since; "+
			"pass --fresh to start over from its latest version", ancestor.Input.Version, write.URI, ancestor.Result.Name)
	}
	return basis, err
}

// ancestorIn follows a source back through the stages that wrote it, to one that read the latest version of target.
func (b begun) ancestorIn(target string, source []string) *ledger.Claim {
	for i, s := range b {
		if s.outcome.Done == nil || !slices.ContainsFunc(source, func(uri string) bool { return reaches(storage.Real(uri), storage.Real(s.ref.Target)) }) {
			continue
		}
		claim := s.outcome.Landed()
		if claim.Input == nil || claim.Input.Table == "" {
			continue
		} else if storage.SamePlace(claim.Input.Table, target) && !claim.Input.Explicit && !storage.SamePlace(s.ref.Target, target) {
			return claim
		} else if ancestor := slices.Delete(slices.Clone(b), i, i+1).ancestorIn(target, []string{claim.Input.Table}); ancestor != nil {
			return ancestor
		}
	}
	return nil
}
