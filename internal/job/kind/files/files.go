// Package files is the kind of stage that writes a set of standalone Lance or Parquet files.
package files

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/parquetfile"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kind implements [kind.Kind].
type Kind struct{}

type plan struct {
	flow.Plan
	Sink layout `json:"sink"`

	stored *arrow.Schema
	// draft is set until the plan is stored.
	draft *flow.Draft
}

// layout is what planning decided about the target.
type layout struct {
	Rows    []byte     `json:"rows"`
	Files   fileLayout `json:"files"`
	Version uint64     `json:"files_version,omitempty"`
	// FromTarget is set for an overwrite whose rows come from that version, and which must undo no later one.
	FromTarget bool `json:"from_target,omitempty"`
}

func (p *plan) attach() (err error) {
	if p.stored, err = arrowx.UnmarshalSchema(p.Sink.Files.Schema); err != nil {
		return failure.BadInput.Errorf("the schema in %s of %s is damaged: %w", manifestName, p.Stage.Write.URI, err)
	}
	return p.Attach(flow.Target{
		Rows: p.Sink.Rows, ReadVersion: p.Sink.Version, FileVersion: p.Sink.Files.FileVersion,
		Locate: func(file lanceio.WrittenFile, scratch string) string { return location.Join(scratch, file.Name) },
	})
}

// Draft implements [kind.Kind].
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	s, err := openSet(ctx, request.Stage.Write.URI)
	if err != nil {
		return nil, err
	}
	return flow.DraftStage(ctx, request, &writes{set: s})
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	if err := ledger.Decode(stored, p); err != nil {
		return nil, err
	}
	return p, p.attach()
}

// Find implements [kind.Kind].
func (Kind) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	version, _, err := findChange(ctx, stage, claim.ReadVersion)
	if version == 0 || err != nil {
		return nil, err
	}
	return &kind.Landed{Version: version, Committed: true}, nil
}

// Properties implements [kind.Kind].
func (Kind) Properties(ctx context.Context, stage *ledger.Stage, _ ledger.Claim, version uint64) (map[string]string, bool, error) {
	_, properties, err := findChange(ctx, stage, version-1)
	return properties, true, err
}

func findChange(ctx context.Context, stage *ledger.Stage, after uint64) (uint64, map[string]string, error) {
	s, err := openSet(ctx, stage.Target())
	if err != nil {
		return 0, nil, err
	}
	return s.find(ctx, ledger.TransactionUUID(stage.ID()), after)
}

// Review implements [kind.Kind].
func (Kind) Review(ctx context.Context, skipped kind.Skipped, result *pipeline.StageResult) {
	var version uint64
	s, err := openSet(ctx, result.URI)
	if err == nil {
		version, err = s.published(ctx)
	}
	if err == nil {
		flow.ReviewTarget(result, version)
	}
	target := storage.Real(result.URI) + "/"
	readsSet := slices.ContainsFunc(skipped.Stage.Read.URI, func(uri string) bool { return strings.HasPrefix(storage.Real(uri)+"/", target) })
	if !readsSet || version != result.Version { // or else its own commit is all that has changed
		flow.ReviewSource(ctx, skipped, result)
	}
}

// FirstNaming is [kind.Catalog.FirstNaming] for a set.
func FirstNaming(ctx context.Context, uri string, after uint64, matches func(name string) bool) (first uint64, err error) {
	s, err := openSet(ctx, uri)
	if err != nil {
		return 0, err
	}
	err = s.changes(ctx, after, func(version uint64, c *change) bool {
		if slices.ContainsFunc(c.Files, func(f file) bool { return matches(path.Base(f.Staged)) }) {
			first = version
		}
		return first == 0
	})
	return first, err
}

// RefuseSet keeps a new dataset out of a folder that holds a set.
func RefuseSet(ctx context.Context, uri string) error {
	s, err := openSet(ctx, uri)
	if err != nil {
		return err
	}
	latest, _, err := s.latest(ctx)
	if err == nil && latest.Version != 0 {
		return failure.Conflict.Errorf("%s holds a %s, not a dataset; write there with format: %s", uri, nounOf(latest.format()), latest.format())
	}
	return err
}

type writes struct {
	set *set
	// readVersion is the set's version from before the source was listed, if the stage overwrites the set with its own rows.
	readVersion uint64
}

func (w *writes) Open(ctx context.Context, request kind.Request) (*flow.Draft, error) {
	write := request.Stage.Write
	pin, err := flow.PinOf(request)
	mayReadSet := slices.ContainsFunc(request.Stage.Read.URI, func(uri string) bool { return flow.Reaches(storage.Real(uri), storage.Real(write.URI), write.Format) })
	if err == nil && mayReadSet && write.Mode.Kind == pipeline.ModeOverwrite {
		w.readVersion, err = w.set.published(ctx)
	}
	if err != nil {
		return nil, err
	}
	d, err := flow.DivideAt(ctx, pin, flow.Selection{})
	if err == nil && (d.Dataset.Format() != flow.ReadAs(write.Format) || d.Dataset.Version() != 0) {
		w.readVersion = 0
	}
	return d, err
}

func (w *writes) Plan(ctx context.Context, d *flow.Draft, incoming *arrow.Schema) (kind.Work, *arrow.Schema, error) {
	write := d.Stage.Write
	latest, err := w.check(ctx, write)
	if err != nil {
		return nil, nil, err
	}
	p := &plan{Plan: d.Plan, draft: d, Sink: layout{
		Rows: arrowx.MarshalSchema(d.Rows), Files: latest.fileLayout, Version: cmp.Or(w.readVersion, latest.Version), FromTarget: w.readVersion != 0,
	}}
	appends := write.Mode.Kind == pipeline.ModeAppend
	if !appends {
		p.Sink.Files = newLayout(write)
		stored, err := flow.Storable(write, incoming, p.Sink.Files.FileVersion)
		if err != nil {
			return nil, nil, err
		}
		p.Sink.Files.Schema = arrowx.MarshalSchema(stored)
	}
	if err = p.attach(); err == nil && appends {
		err = flow.CheckAppend(write, incoming, kind.Forecast{Schema: p.stored, FileVersion: latest.FileVersion})
	}
	return p, p.stored, err
}

// check returns the set as it is now, if the folder is fit for the write.
func (w *writes) check(ctx context.Context, write pipeline.Write) (*manifest, error) {
	if version, err := lancetarget.Version(ctx, write.URI); err != nil {
		return nil, err
	} else if version != 0 {
		return nil, failure.Conflict.Errorf("%s holds a Lance dataset, not a %s", write.URI, nounOf(write.Format))
	}
	latest, _, err := w.set.latest(ctx)
	if err == nil {
		err = checkMode(write, latest)
	}
	if err != nil || latest.Version != 0 {
		return latest, err
	}
	if write.Format == pipeline.FormatParquet {
		return latest, w.set.requireVacant(ctx)
	}
	parts, err := w.set.parts(ctx, newLayout(write))
	if len(parts) > 0 {
		err = failure.Conflict.Errorf("%s holds part-N.lance files but no %s; move them away, as a new set would take their names", write.URI, manifestName)
	}
	return latest, err
}

// newLayout is that of a set which the write begins or replaces, without its schema.
func newLayout(write pipeline.Write) fileLayout {
	if write.Format == pipeline.FormatParquet {
		return fileLayout{Format: write.Format, FileVersion: parquetfile.Version}
	}
	return fileLayout{FileVersion: flow.FileVersion(write.Params.DataStorageVersion)}
}

func checkMode(write pipeline.Write, latest *manifest) error {
	switch exists := latest.Version != 0; {
	case exists && latest.format() != write.Format:
		return failure.Conflict.Errorf("%s holds a %s; write there with format: %s, or to another place", write.URI, nounOf(latest.format()), latest.format())
	case write.Mode.Kind == pipeline.ModeCreate && exists:
		return failure.Conflict.Errorf("a %s already exists at %s; write with mode: overwrite or mode: append, or to another place", nounOf(write.Format), write.URI)
	case write.Mode.Kind == pipeline.ModeAppend && !exists:
		return failure.Conflict.Errorf("there is no %s at %s to append to; use mode: create", nounOf(write.Format), write.URI)
	}
	return nil
}

func (*writes) Forecast(write pipeline.Write, incoming *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	if write.Mode.Kind == pipeline.ModeOverwrite {
		before.FileVersion = newLayout(write).FileVersion
	}
	return flow.ForecastRows(write, incoming, before)
}

func (p *plan) Phase(_ context.Context, earlier [][]kind.Shard) ([]kind.Shard, error) {
	layout := []any{p.Sink.Files}
	if rows := p.Stage.Write.Params.MaxRowsPerGroup; rows != 0 {
		layout = append(layout, rows)
	}
	return p.draft.OnePhase(earlier, p.draft.SharedKey(layout...)), nil
}

// ExplainGap knows nobody who removes staged files.
func (p *plan) ExplainGap(_ context.Context, _ []kind.Unit, _ bool, gap error) error { return gap }

func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, _ []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	write := p.Stage.Write
	c := change{UUID: ledger.TransactionUUID(stage.ID()), Properties: properties, Replace: write.Mode.Kind != pipeline.ModeAppend, fileLayout: p.Sink.Files}
	scratch := strings.TrimPrefix(stage.ScratchURI(), write.URI+"/")
	for _, f := range flow.Files(receipts) {
		c.Files = append(c.Files, file{Staged: scratch + "/" + f.Name, Rows: f.Rows, Size: f.Size})
	}
	s, err := openSet(ctx, write.URI)
	if err != nil || len(c.Files) == 0 {
		return kind.Landed{Version: p.Sink.Version}, err
	}
	version, err := s.commit(ctx, c, p.Sink.Version, func(latest *manifest) error {
		conflict := checkMode(write, latest)
		switch {
		case conflict != nil:
		case p.Sink.FromTarget && latest.Version != p.Sink.Version:
			// If its writer has died, the next run could not read that version either.
			if err := s.publish(ctx); err != nil {
				return err
			}
			conflict = failure.Conflict.Errorf("conflict with version %d of %s: it changed the rows that this overwrite was computed from, and would be undone; "+
				"nothing was published, and the next run starts from the latest version", latest.Version, write.URI)
		case !c.Replace && (latest.FileVersion != c.FileVersion || string(latest.Schema) != string(c.Schema)):
			conflict = failure.Conflict.Errorf("version %d of %s has replaced the columns that this append was written for", latest.Version, write.URI)
		default:
			return nil
		}
		return &kind.Refusal{Err: conflict}
	})
	return kind.Landed{Version: version, Committed: true}, err
}
