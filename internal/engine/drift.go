package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/pipeline"
)

const stampBytes = 8

func hashStamp(stamp dataset.Stamp) []byte {
	sum := sha256.Sum256([]byte(stamp.Name + "\x00" + stamp.State))
	return sum[:stampBytes]
}

// stampsOf lists the files that a read block takes in, or the fragments of a Lance dataset with these columns.
func stampsOf(source *dataset.Dataset, read pipeline.Read, columns []string) ([]dataset.Stamp, error) {
	options, err := scanOptions(read)
	if err != nil {
		return nil, err
	}
	if source.Version() != 0 {
		options = dataset.ScanOptions{Columns: columns}
	}
	scanner, err := source.Scanner(options)
	if err != nil {
		return nil, err
	}
	return scanner.Stamps()
}

// recordInput notes the state of the draft's source.
func (d *draft) recordInput() error {
	d.Read = &ledger.Input{Table: d.Source.TableURI(), Version: d.Source.Version(), Explicit: d.Stage.Read.Version != ""}
	if d.Read.Version != 0 {
		d.Read.Columns = append([]string{}, slices.Compact(slices.Sorted(slices.Values(d.reads)))...)
	}
	stamps, err := stampsOf(d.source, d.Stage.Read, d.Read.Columns)
	for _, stamp := range stamps {
		d.Read.Stamps = append(d.Read.Stamps, hashStamp(stamp)...)
	}
	return err
}

// drift is how a source differs from what a stage read of it.
type drift struct {
	// warning is empty if it does not.
	warning string
	// repaired is set if rows of a Lance dataset that were read have been deleted or updated.
	repaired bool
}

// driftOf compares a read block's source with its recorded state. It leaves out the commits with the job's own UUIDs.
func driftOf(ctx context.Context, read pipeline.Read, then *ledger.Input, own []string) (drift, error) {
	options, err := readOptions(read)
	if err != nil {
		return drift{}, err
	}
	source, err := dataset.Open(ctx, read.URI, options)
	if err != nil {
		return drift{}, err
	}
	stamps, err := stampsOf(source, read, then.Columns)
	if err != nil {
		return drift{}, err
	}
	known := map[string]bool{}
	for hash := range slices.Chunk(then.Stamps, stampBytes) {
		known[string(hash)] = true
	}
	unread := slices.DeleteFunc(slices.Clone(stamps), func(stamp dataset.Stamp) bool { return known[string(hashStamp(stamp))] })
	gone := len(known) - (len(stamps) - len(unread))
	switch {
	case len(unread) == 0 && gone == 0:
		return drift{}, nil
	case source.Version() == 0 && len(unread) == 0:
		return drift{warning: "the source has changed: it has lost " + english.Plural(gone, "file", "") + " that the stage read"}, nil
	case source.Version() == 0:
		return drift{warning: fmt.Sprintf("the source has changed: %s that the stage has not read, new or changed, such as %s",
			english.Plural(len(unread), "file", ""), unread[0].Name)}, nil
	}
	found := drift{warning: fmt.Sprintf("the source has changed: the stage read version %d of %s, and not version %d", then.Version, then.Table, source.Version())}
	if then.Explicit || source.Version() <= then.Version {
		return found, nil
	}
	// A compaction, or a later stage of the job, also changes fragments.
	history, err := sink.HistorySince(ctx, then.Table, then.Version)
	if err != nil || !history.ChangesData(own) {
		return drift{}, err
	}
	found.repaired = gone > 0 && !history.ReplacesRows()
	return found, nil
}

// noteDrift says if the source has moved on from the version that the draft keeps.
func (d *draft) noteDrift(ctx context.Context) error {
	found, err := driftOf(ctx, d.Stage.Read, d.Read, nil)
	if _, permanent := failure.KindOf(err); permanent {
		found, err = drift{warning: "the source has changed: " + err.Error()}, nil
	}
	if found.warning != "" {
		d.SourceChanged, d.SourceRepaired, d.Warnings = true, found.repaired, append(d.Warnings, found.warning)
	}
	return err
}

// skipped returns the result of a stage that another run has committed, with what this run therefore leaves unread.
// A source that is out of reach must not fail a stage that is done, so errors become warnings.
func skipped(ctx context.Context, stage pipeline.Stage, committed pipeline.StageResult, then *ledger.Input, own []string) *pipeline.StageResult {
	result := committed
	result.Skipped, result.Warnings = true, slices.Clone(result.Warnings)
	version, err := sink.Version(ctx, stage.Write)
	if err == nil && version < result.Version {
		result.Warnings = append(result.Warnings, fmt.Sprintf("%s no longer has version %d: it was deleted or replaced; pass --fresh to write it again", result.URI, result.Version))
	}
	var found drift
	switch {
	case readsOwnSet(stage) && version == result.Version: // its own commit is all that has changed
	case then == nil:
		found, err = unrecordedDrift(ctx, stage.Read, result, own)
	default:
		found, err = driftOf(ctx, stage.Read, then, own)
	}
	if isKind(err, failure.BadInput) || isKind(err, failure.Invalid) {
		found.warning = "the source has changed: " + err.Error()
	} else if err != nil {
		result.Warnings = append(result.Warnings, "the source may have changed: "+err.Error())
	}
	if found.warning != "" && !slices.Contains(result.Warnings, found.warning) {
		result.SourceChanged, result.Warnings = true, append(result.Warnings, found.warning)
	}
	return &result
}

// unrecordedDrift judges by counts and versions alone, for a commit that kept no list of its input.
func unrecordedDrift(ctx context.Context, read pipeline.Read, result pipeline.StageResult, own []string) (drift, error) {
	if read.Version != "" {
		return drift{}, nil
	} else if version := result.SourceVersion; version != nil {
		return driftOf(ctx, read, &ledger.Input{Table: read.URI[0], Version: *version}, own)
	}
	options, err := readOptions(read)
	if err != nil {
		return drift{}, err
	}
	source, err := dataset.Open(ctx, read.URI, options)
	if err != nil {
		return drift{}, err
	}
	stamps, err := stampsOf(source, read, nil)
	if added := len(stamps) - int(result.Scan.FragmentsScanned); added > 0 && read.MaxRows == 0 {
		return drift{warning: "the source has changed: at least " + english.Plural(added, "file", "") + " that the stage has not read"}, nil
	} else if err == nil {
		err = errors.New("the release that committed the stage kept no list of its files")
	}
	return drift{}, err
}

// readsOwnSet reports whether a stage may read the set of files that it writes.
func readsOwnSet(stage pipeline.Stage) bool {
	target := storage.Real(stage.Write.URI)
	return stage.Write.Format == pipeline.FormatLanceFiles && slices.ContainsFunc(stage.Read.URI, func(uri string) bool {
		return strings.HasPrefix(storage.Real(uri)+"/", target+"/")
	})
}

// skipped returns the results of the stages that have committed, by position.
func (s *standing) skipped(ctx context.Context, p pipeline.Pipeline) []*pipeline.StageResult {
	own, inputs := s.begun.uuids(), make([]*ledger.Input, len(s.done))
	if s.completed != nil {
		own = ownUUIDs(ctx, s.completed.JobRef)
		copy(inputs, s.completed.End.Inputs)
	}
	results := make([]*pipeline.StageResult, len(s.done))
	for position, done := range s.done {
		if done == nil {
			continue
		}
		if stage := s.begun.done(done.Name); stage != nil {
			inputs[position] = stage.outcome.Landed().Input
		}
		results[position] = skipped(ctx, p.Stages[position], *done, inputs[position], own)
	}
	return results
}

// ownUUIDs returns those of a job's transactions. Without them, its own commits merely count as changes.
func ownUUIDs(ctx context.Context, ref ledger.JobRef) (uuids []string) {
	if instance, _ := ledger.OpenInstance(ctx, ref); instance != nil {
		stages, _ := instance.Stages(ctx)
		for _, stage := range stages {
			uuids = append(uuids, stage.TransactionUUID())
		}
	}
	return uuids
}
