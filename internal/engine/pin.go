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
	"github.com/lanceflow/lanceflow/lanceio"
)

// openSource opens a stage's source at the version that it is pinned to, or that its pin moves to.
func openSource(ctx context.Context, request protocol.PlanRequest, earlier earlierPlan) (*dataset.Dataset, error) {
	read := request.Stage.Read
	latest, err := sourceOptions(read)
	if err != nil {
		return nil, err
	}
	first := latest
	if number, numeric := read.Version.Number(); numeric {
		first.Version = number
	} else if first.Tag = string(read.Version); first.Tag == "" {
		first.Version = request.Pin
	}

	next, pinned := header{Stage: request.Stage, Pin: request.Pin}, first
	follow := request.Follow && next.addsColumns()
	if version := earlier.pin(request); version != 0 {
		pinned.Version, pinned.Tag = version, ""
		if next.addsColumns() {
			history, err := earlier.historySince(ctx, request, version)
			if err != nil {
				return nil, err
			}
			// The commit that met an unknown operation failed. Receipts vouch for themselves, so a new run can go on.
			follow = follow || history.IsOpaque() && next.pinMayMove()
		}
	}

	source, err := dataset.Open(ctx, read.URI, pinned)
	if errors.Is(err, lanceio.ErrNotFound) && pinned.Version != 0 {
		switch {
		case next.pinMayMove():
			follow, err = true, nil
		case next.addsColumns() && earlier.pin(request) != 0:
			// What vanished may be a version that the stage had moved on to.
			if _, err = dataset.Open(ctx, read.URI, first); err != nil {
				return nil, fmt.Errorf("%w; remove read.version to go on with the latest version and keep the finished shards", err)
			}
			follow = true
		}
	}
	if follow && err == nil {
		return dataset.Open(ctx, read.URI, latest)
	}
	return source, err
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
		err = &replacedError{refusal, p.stage}
	}
	return history, err
}

// replacedError says that the rows for which a stage computed columns are gone.
type replacedError struct {
	error
	stage *ledger.Stage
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
	return fmt.Errorf("%w; nothing was published, and the next run starts the stage over", replaced.error)
}
