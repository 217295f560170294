package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// readOptions opens what a read block names now: its version or tag, or else the latest version.
func readOptions(read pipeline.Read) (dataset.Options, error) {
	options, err := sourceOptions(read)
	if number, numeric := read.Version.Number(); numeric {
		options.Version = number
	} else {
		options.Tag = string(read.Version)
	}
	return options, err
}

// openSource opens a stage's source at the version that it is pinned to, or that its pin moves to.
// It reports whether that is a version which was chosen earlier.
func openSource(ctx context.Context, request protocol.PlanRequest, earlier earlierPlan) (_ *dataset.Dataset, isPinned bool, _ error) {
	read, next := request.Stage.Read, header{Stage: request.Stage, Pin: request.Pin}
	first, err := readOptions(read)
	if err != nil {
		return nil, false, err
	}
	latest := first
	if latest.Version, latest.Tag = 0, ""; read.Version == "" {
		first.Version = request.Pin
	}

	// An overwrite from an older version of its target would undo the commits since.
	follow := request.Follow && next.addsColumns() || read.Version == "" && next.overwrites() && next.readsTarget()
	uris, pinned := read.URI, first
	if version := earlier.pin(request); version != 0 {
		// A tag may be on a branch, which has numbers of its own.
		uris, pinned.Version, pinned.Tag = []string{earlier.header.Source.TableURI()}, version, ""
		follow = follow || earlier.releasesPin()
		if next.addsColumns() && storage.SamePlace(uris[0], read.URI[0]) {
			history, err := earlier.historySince(ctx, request, version)
			if err != nil {
				return nil, false, err
			}
			// The commit that met an unknown operation failed. Receipts vouch for themselves, so a new run can go on.
			follow = follow || history.IsOpaque() && next.pinMayMove()
		}
	}
	if follow && read.Version == "" {
		source, err := dataset.Open(ctx, read.URI, latest)
		return source, false, err
	}

	source, err := dataset.Open(ctx, uris, pinned)
	if errors.Is(err, lanceio.ErrNotFound) && pinned.Version != 0 {
		switch {
		case next.pinMayMove():
			follow, err = true, nil
		case read.Version == "":
			err = fmt.Errorf("%w; an earlier stage committed that version, so name another in read.version, or pass --fresh to start over", err)
		case next.addsColumns() && earlier.pin(request) != 0:
			// What vanished may be a version that the stage had moved on to.
			if _, err = dataset.Open(ctx, read.URI, first); err != nil {
				return nil, false, fmt.Errorf("%w; remove read.version to go on with the latest version and keep the finished shards", err)
			}
			follow = true
		}
	}
	if follow && err == nil && storage.SamePlace(uris[0], read.URI[0]) {
		source, err = dataset.Open(ctx, read.URI, latest)
		return source, false, err
	}
	return source, earlier.pin(request) != 0 || read.Version == "" && request.Pin != 0, err
}

// releasesPin reports whether the next plan turns to the latest version, where the user may have removed
// what kept this one from finishing. A run that was merely interrupted keeps its pin, and so all its checkpoints.
func (p earlierPlan) releasesPin() bool {
	h := p.header
	if h.Stage.Read.Version != "" || !p.failed && !p.stalled {
		return false
	}
	// Any other source has had a second try at its pin. One that an earlier stage handed on moves only for a repair.
	return h.readsTarget() || h.SourceRepaired || h.SourceChanged && h.Pin == 0
}

// pin returns the version that the plan read, or 0 if the stage now asks for another source.
func (p earlierPlan) pin(request protocol.PlanRequest) uint64 {
	if h, read := p.header, request.Stage.Read; h != nil && h.Pin == request.Pin && h.Stage.Read.Version == read.Version && slices.Equal(h.Stage.Read.URI, read.URI) {
		return h.Source.Version()
	}
	return 0
}

// historySince returns the commits since an add-columns stage's pin, unless one of them ends the stage.
func (p earlierPlan) historySince(ctx context.Context, request protocol.PlanRequest, version uint64) (sink.History, error) {
	history, err := sink.HistorySince(ctx, request.Stage.Write.URI, version)
	if err != nil {
		return history, err
	}
	added := slices.DeleteFunc(slices.Clone(p.header.Stage.Write.Columns), func(name string) bool { return slices.Contains(p.header.Sink.Existing, name) })
	err = history.Refuse(ctx, request.Stage.Write, added)
	if refusal, ok := errors.AsType[*sink.Refusal](err); ok && refusal.RowsReplaced {
		err = &replacedError{refusal, p.stage, request.Stage.Read.Version != ""}
	}
	return history, err
}

// replacedError says that the rows for which a stage computed columns are gone.
type replacedError struct {
	error
	stage *ledger.Stage
	// explicit is set if read.version names the rows.
	explicit bool
}

func (e *replacedError) Unwrap() error { return e.error }

// startOverIfReplaced returns err. For a [replacedError] it first abandons the stage, whose pin would fail every later run too.
func startOverIfReplaced(ctx context.Context, err error) error {
	replaced, ok := errors.AsType[*replacedError](err)
	if !ok {
		return err
	}
	outcome, err := replaced.stage.Outcome(ctx)
	if err != nil {
		return err
	}
	// A claim that has not landed cannot land after that commit.
	for _, claim := range outcome.Live() {
		landed, err := sink.Find(ctx, search(replaced.stage, claim))
		if errors.Is(err, lanceio.ErrOutcomeUnknown) {
			return fmt.Errorf("%w; pass --fresh to start over", replaced.error)
		} else if landed == nil && err == nil {
			err = replaced.stage.MarkDead(ctx, claim.Number)
		}
		if err != nil {
			return err
		}
	}
	if err := tidy(ctx, replaced.stage); err != nil {
		return err
	}
	if replaced.explicit {
		return fmt.Errorf("%w; nothing was published: change or remove read.version, and the next run starts the stage over", replaced.error)
	}
	return fmt.Errorf("%w; nothing was published, and the next run starts the stage over", replaced.error)
}
