package flow

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/pipeline"
)

const stampBytes = 8

func hashStamp(stamp dataset.Stamp) []byte {
	sum := sha256.Sum256(append(append(append(make([]byte, 0, 256), stamp.Name...), 0), stamp.State...))
	return slices.Clone(sum[:stampBytes])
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
func (d *Draft) recordInput() error {
	d.Read = &ledger.Input{Explicit: d.Stage.Read.Version != ""}
	if d.Source != nil {
		d.Read.Table, d.Read.Version = d.Source.TableURI(), d.Source.Version()
	}
	if d.Read.Version != 0 {
		d.Read.Columns = append([]string{}, slices.Compact(slices.Sorted(slices.Values(d.Reads)))...)
	}
	stamps, err := stampsOf(d.Dataset, d.Stage.Read, d.Read.Columns)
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
	source, err := OpenNamed(ctx, read)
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
	found := drift{repaired: gone > 0, warning: fmt.Sprintf("the source has changed: the stage read version %d of %s, and not version %d", then.Version, then.Table, source.Version())}
	switch {
	case source.Version() == then.Version && then.Stamps == nil: // nothing but the number was recorded
		return drift{}, nil
	case then.Explicit:
		return drift{warning: found.warning}, nil
	case source.Version() <= then.Version:
		found.warning = fmt.Sprintf("the source has changed: %s was deleted and made again after the stage read it", then.Table)
		return found, nil
	}
	// A compaction, or a later stage of the job, also changes fragments.
	history, err := lancetarget.HistorySince(ctx, then.Table, then.Version)
	if err != nil || !history.ChangesData(own) {
		return drift{}, err
	}
	if history.HasGaps() {
		found.warning += "; clean-up has removed the versions that would show whether that was only a compaction"
	}
	return found, nil
}

// HasChanged reports whether others have changed the rows that a stage read of a Lance dataset.
func HasChanged(ctx context.Context, then *ledger.Input, own []string) (bool, error) {
	found, err := driftOf(ctx, pipeline.Read{URI: pipeline.URIs{then.Table}}, then, own)
	return found.warning != "", err
}

// noteDrift says if the source has moved on from the version that the draft keeps.
func (d *Draft) noteDrift(ctx context.Context) error {
	found, err := driftOf(ctx, d.Stage.Read, d.Read, nil)
	if _, permanent := failure.KindOf(err); permanent {
		found, err = drift{warning: "the source has changed: " + err.Error()}, nil
	}
	if found.warning != "" {
		d.SourceChanged, d.SourceRepaired, d.Warnings = true, found.repaired, append(d.Warnings, found.warning)
	}
	return err
}

// ReviewTarget warns if the target of a skipped stage, which is now at this version, has lost the stage's commit.
func ReviewTarget(result *pipeline.StageResult, version uint64) {
	if version < result.Version {
		result.Warnings = append(result.Warnings, fmt.Sprintf("%s no longer has version %d: it was deleted or replaced, and only a new job writes it again", result.URI, result.Version))
	}
}

// ReviewDataset is [kind.Kind.Review] for a stage that writes a Lance dataset.
func ReviewDataset(ctx context.Context, skipped kind.Skipped, result *pipeline.StageResult) {
	if version, err := lancetarget.Version(ctx, result.URI); err == nil {
		ReviewTarget(result, version)
	}
	ReviewSource(ctx, skipped, result)
}

// ReviewSource says what a skipped stage leaves unread. A source that is out of reach must not fail a stage that is done.
func ReviewSource(ctx context.Context, skipped kind.Skipped, result *pipeline.StageResult) {
	var found drift
	var err error
	if skipped.Input == nil {
		found, err = unrecordedDrift(ctx, skipped.Stage.Read, *result)
	} else {
		found, err = driftOf(ctx, skipped.Stage.Read, skipped.Input, skipped.OwnCommits)
	}
	if failure.BadInput.Is(err) || failure.Invalid.Is(err) {
		found.warning = "the source has changed: " + err.Error()
	} else if err != nil {
		result.Warnings = append(result.Warnings, "the source may have changed: "+err.Error())
	}
	if found.warning != "" && !slices.Contains(result.Warnings, found.warning) {
		result.SourceChanged, result.Warnings = true, append(result.Warnings, found.warning)
	}
}

// unrecordedDrift judges by their number alone, for a commit that kept no list of its files.
func unrecordedDrift(ctx context.Context, read pipeline.Read, result pipeline.StageResult) (drift, error) {
	source, err := OpenNamed(ctx, read)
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
