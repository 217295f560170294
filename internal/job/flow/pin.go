package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Pin is the version of a Lance source that a stage reads. For files it changes nothing.
type Pin struct {
	Request kind.Request
	// Last is the plan that the pin comes from, or nil if the stage has not read this source before.
	Last *Plan
	// Released is set when the stage turns to the latest version.
	Released bool

	latest dataset.Options
}

// PinOf returns what the pipeline, an earlier stage or the stage's last plan has chosen.
func PinOf(request kind.Request) (pin Pin, err error) {
	pin.Request = request
	read, last := request.Stage.Read, LastPlan(request)
	isSameSource := last != nil && last.Pin == request.Pin && last.Stage.Read.Version == read.Version && slices.Equal(last.Stage.Read.URI, read.URI)
	if isSameSource && last.Source != nil && last.Source.Version() != 0 {
		pin.Last = last
		// The user may have removed what kept the last run from finishing. One that was merely interrupted keeps its pin, and so all
		// its checkpoints. A source other than the target has had a second try, and one that an earlier stage wrote moves only for a repair.
		isStuck := read.Version == "" && (request.Last.Failed || request.Last.Stalled)
		pin.Released = isStuck && (ReadsTarget(last.Stage) || last.SourceRepaired || last.SourceChanged && last.Pin == 0)
	}
	pin.latest, err = sourceOptions(read)
	return pin, err
}

// AllowEmpty lets the pin open a list of files without any.
func (p *Pin) AllowEmpty() { p.latest.AllowEmpty = true }

// LastPlan returns the stage's last plan, if that read a source.
func LastPlan(request kind.Request) *Plan {
	if request.Last != nil {
		if last, ok := request.Last.Plan.(interface{ Flow() *Plan }); ok {
			return last.Flow()
		}
	}
	return nil
}

// ReadsTarget reports whether a stage's source is the dataset that it writes.
func ReadsTarget(stage pipeline.Stage) bool {
	return stage.Write.Format == pipeline.FormatLance && len(stage.Read.URI) == 1 && storage.SamePlace(stage.Read.URI[0], stage.Write.URI)
}

// mayMove reports whether a stage may turn to the latest version when its own has vanished.
func mayMove(stage pipeline.Stage, handedOn uint64) bool {
	return stage.Read.Version == "" && (handedOn == 0 || ReadsTarget(stage))
}

// Open opens the source, and reports whether that is a version which was chosen before now.
func (p Pin) Open(ctx context.Context) (_ *dataset.Dataset, isOld bool, err error) {
	read := p.Request.Stage.Read
	uris, options := read.URI, named(p.latest, read)
	switch {
	case p.Released:
		options = p.latest
	case p.Last != nil: // a tag may be on a branch, which has numbers of its own
		uris, options.Version, options.Tag, isOld = []string{p.Last.Source.TableURI()}, p.Last.Source.Version(), "", true
	case read.Version == "":
		options.Version, isOld = p.Request.Pin, p.Request.Pin != 0
	}
	source, err := dataset.Open(ctx, uris, options)
	switch vanished := isOld && errors.Is(err, lanceio.ErrNotFound); {
	case vanished && mayMove(p.Request.Stage, p.Request.Pin):
		p.Released = true
		return p.Open(ctx)
	case vanished && read.Version == "":
		err = fmt.Errorf("%w; an earlier stage committed that version, so name another in read.version, or pass --fresh to start over", err)
	}
	return source, isOld, err
}

// OpenNamed opens what a read block names now: its version or tag, or else the latest version.
func OpenNamed(ctx context.Context, read pipeline.Read) (*dataset.Dataset, error) {
	options, err := sourceOptions(read)
	if err != nil {
		return nil, err
	}
	return dataset.Open(ctx, read.URI, named(options, read))
}

func named(options dataset.Options, read pipeline.Read) dataset.Options {
	if number, numeric := read.Version.Number(); numeric {
		options.Version = number
	} else {
		options.Tag = string(read.Version)
	}
	return options
}

// BlamePin asks for a new plan if the pinned version, or a guess from a sample of text, may be the cause of an error.
func (p *Plan) BlamePin(ctx context.Context, err error) error {
	if dataset.IsWrongGuess(err) && p.Source.MayGuessWrong() {
		return protocol.PlanOutdated.Errorf("%w", err)
	}
	version, uri := p.Source.Version(), p.Source.TableURI()
	if err == nil || version == 0 || ctx.Err() != nil || errors.Is(err, kind.ErrSuperseded) {
		return err
	}
	if p.SourceRepaired {
		return protocol.PlanOutdated.Errorf("rows that have since been changed may be at fault: %w", err)
	}
	if _, openErr := lanceio.Open(ctx, uri, lanceio.AtVersion(version)); !errors.Is(openErr, lanceio.ErrNotFound) {
		return err
	}
	cause := failure.InputChanged
	if mayMove(p.Stage, p.Pin) {
		cause = protocol.PlanOutdated
	}
	return cause.Errorf("version %d of %s, which this stage reads, has been removed, probably by a clean-up", version, uri)
}
