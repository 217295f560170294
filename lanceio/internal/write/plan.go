package write

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// planFormat is the version of a plan's JSON.
const planFormat = 1

// Local is the part of a write that cannot leave the process.
type Local struct {
	Access   table.Access
	Progress func(context.Context, Progress) error
}

// Plan fixes everything that a write's files and commit must agree on. Its size does not grow with the dataset.
type Plan struct {
	settings
	Local Local

	op operation
	traits

	schema  *schema.Schema
	version schema.Version

	// read is the read version, once a writer has needed it.
	read *manifest.Manifest
	mu   sync.Mutex
}

// settings is the stored form of a plan.
type settings struct {
	Format         int    `json:"format"`
	URI            string `json:"uri"`
	Mode           Mode   `json:"mode"`
	ReadVersion    uint64 `json:"read_version"`
	Origin         string `json:"origin,omitempty"`
	StorageVersion string `json:"storage_version"`
	// Fields is an encoded filepb.Schema.
	Fields []byte `json:"schema"`
	Limits Limits `json:"limits"`

	InitialBases []Base            `json:"initial_bases,omitempty"`
	Targets      []Base            `json:"target_bases,omitempty"`
	Properties   map[string]string `json:"properties,omitempty"`
	SkipCleanup  bool              `json:"skip_auto_cleanup,omitempty"`
	Warnings     []string          `json:"warnings,omitempty"`
	// NeedsBucket and NeedsHandler keep another process from going around what the planner used.
	NeedsBucket  bool `json:"needs_bucket,omitempty"`
	NeedsHandler bool `json:"needs_commit_handler,omitempty"`

	RequireUnchanged bool `json:"require_unchanged,omitempty"`

	// For a new dataset.
	StableRowIDs bool              `json:"stable_row_ids,omitempty"`
	V1Names      bool              `json:"v1_manifest_names,omitempty"`
	Config       map[string]string `json:"config,omitempty"`

	// For add-columns. Field ids from FirstNewField on are provisional, and fragments after LastFragment came later.
	FirstNewField int32    `json:"first_new_field,omitempty"`
	LastFragment  uint64   `json:"last_fragment,omitempty"`
	Inputs        []string `json:"inputs,omitempty"`
	Replace       bool     `json:"replace,omitempty"`

	// For add-columns and an update, which has a FirstNewField too. Dropped are the ids of the fields that it removes.
	Dropped []int32 `json:"dropped,omitempty"`
}

// NewPlan checks a write against its target. It changes nothing.
func NewPlan(ctx context.Context, uri string, mode Mode, source *arrow.Schema, params Params, local Local) (*Plan, error) {
	p := &Plan{Local: local, settings: settings{
		Format: planFormat, Properties: params.TransactionProperties, SkipCleanup: params.SkipAutoCleanup,
		NeedsBucket: local.Access.Bucket != nil, NeedsHandler: local.Access.Publish != nil, RequireUnchanged: params.RequireUnchanged,
	}}
	if err := cmp.Or(p.setMode(mode), params.check(mode)); err != nil {
		return nil, err
	}
	if source == nil && (p.updates || p.compacts) {
		source = arrow.NewSchema(nil, nil)
	} else if err := checkDistinct(source); err != nil {
		return nil, err
	}
	t, err := table.Open(ctx, uri, local.Access)
	if err == nil {
		err = t.CheckWritable()
	}
	if err != nil {
		return nil, err
	}
	p.URI = t.URI
	p.setLimits(params.Limits)
	listing, err := t.List(ctx)
	if err != nil {
		return nil, err
	}
	read, err := p.pin(ctx, t, listing, params)
	if err != nil {
		return nil, err
	}
	if err := p.resolveBases(params, read.Bases); err != nil {
		return nil, err
	}
	if err := p.planSchema(source, read, params); err != nil {
		return nil, err
	}
	if params.ReadVersion != 0 {
		err = p.checkEarly(ctx, t, listing)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// pin fixes the version that the write starts from. For a new dataset it returns an empty manifest.
func (p *Plan) pin(ctx context.Context, t *table.Table, listing *table.Listing, params Params) (*manifest.Manifest, error) {
	if p.mustCreate && listing.Latest() != 0 {
		return nil, p.exists()
	}
	if listing.Latest() == 0 && params.ReadVersion == 0 && (p.replacesAll || p.updates) {
		p.configureNew(params)
		if !p.NeedsBucket && location.NeedsEscaping(p.URI) {
			p.warn("older releases of official Lance escape some characters of %s, and will not find the dataset", p.URI)
		}
		return manifest.New(p.version, p.StableRowIDs), nil
	}
	read, err := t.Load(ctx, params.ReadVersion)
	if errors.Is(err, table.ErrNotFound) && listing.Latest() == 0 {
		return nil, fmt.Errorf("%w: mode %s needs an existing one", err, p.Mode)
	} else if err != nil {
		return nil, err
	}
	if err := read.CheckWritable(); err != nil {
		return nil, fmt.Errorf("%s: %w", p.URI, err)
	}
	if err := t.CheckLog(ctx, read); err != nil {
		return nil, err
	}
	p.ReadVersion, p.Origin = read.Version, table.Origin(read)
	return read, p.followExisting(params, read, listing.Naming)
}

// registersBases reports whether the commit can record InitialBases.
func (p *Plan) registersBases() bool { return p.replacesAll || p.updates && p.ReadVersion == 0 }

func (p *Plan) exists() error {
	return failure.Conflict.Errorf("%w at %s: use mode overwrite or append, or another location", table.ErrExists, p.URI)
}

func (p *Plan) planSchema(source *arrow.Schema, read *manifest.Manifest, params Params) (err error) {
	if err = p.op.planSchema(source, read, params); err == nil && len(p.schema.Fields) > 0 {
		err = filewrite.Check(p.schema, p.version)
	}
	if err != nil {
		return err
	}
	p.StorageVersion = p.version.String()
	p.Fields, err = encodeSchema(p.schema)
	return err
}

// checkEarly refuses, before any work, a write from an older version that could never be committed.
func (p *Plan) checkEarly(ctx context.Context, t *table.Table, listing *table.Listing) error {
	since, err := t.History(ctx, listing, p.ReadVersion)
	if err != nil || len(since) == 0 {
		return err
	}
	latest, err := t.Load(ctx, 0)
	if err != nil {
		return err
	}
	if conflict := p.op.finalConflict(latest, since); conflict != nil {
		conflict.URI = p.URI
		return conflict
	}
	return nil
}

func encodeSchema(s *schema.Schema) ([]byte, error) {
	fields, metadata := s.Proto()
	return proto.MarshalOptions{Deterministic: true}.Marshal(&filepb.Schema{Fields: fields, Metadata: metadata})
}

// Schema returns the columns that the plan's files hold, with JSON as text.
func (p *Plan) Schema() *arrow.Schema { return p.schema.WithJSONText().Arrow() }

// Fingerprint is equal for two plans if files written under one can be committed under the other.
func (p *Plan) Fingerprint() string {
	// The commit takes the schema's metadata from the plan, and numbers new columns anew.
	columns := &schema.Schema{Fields: p.schema.Fields}
	if p.writesColumns || p.FirstNewField > 0 {
		const anyBase = 1 << 30
		columns = columns.Shifted(p.FirstNewField, anyBase-p.FirstNewField)
	}
	fields, _ := encodeSchema(columns) // Planning has encoded them before.
	digest := sha256.New()
	fmt.Fprintf(digest, "%d %t %s %d %x", planFormat, p.writesColumns, p.StorageVersion, p.Limits, fields)
	for _, base := range p.Targets {
		fmt.Fprintf(digest, " %d %q %t", base.ID, base.Path, base.IsDatasetRoot)
	}
	return hex.EncodeToString(digest.Sum(nil)[:16])
}

// Encode returns the plan as JSON.
func (p *Plan) Encode() ([]byte, error) { return json.Marshal(p.settings) }

// DecodePlan is the inverse of [Plan.Encode].
func DecodePlan(data []byte) (*Plan, error) {
	p := &Plan{}
	var fields filepb.Schema
	err := json.Unmarshal(data, &p.settings)
	if err == nil && p.Format != planFormat {
		return nil, failure.Unsupported.Errorf("the write plan has format %d, and this release reads format %d", p.Format, planFormat)
	}
	if err == nil {
		err = errors.Join(proto.Unmarshal(p.Fields, &fields), cmp.Or(p.setMode(p.Mode), Params{Limits: p.Limits}.check(p.Mode)))
	}
	if err == nil {
		p.schema, err = schema.FromProto(fields.Fields, fields.Metadata)
	}
	if err == nil {
		p.version, err = schema.ParseVersion(p.StorageVersion)
	}
	if err == nil && p.writesRows && min(p.Limits.RowsPerFile, p.Limits.RowsPerGroup, p.Limits.BytesPerFile) == 0 {
		err = errors.New("it has no file limits")
	}
	if err != nil {
		return nil, failure.BadInput.Errorf("damaged write plan: %w", err)
	}
	return p, nil
}

// Table opens the plan's target.
func (p *Plan) Table(ctx context.Context) (*table.Table, error) {
	if p.NeedsBucket != (p.Local.Access.Bucket != nil) {
		return nil, failure.Invalid.Errorf("a write to %s must use a caller's bucket exactly if its plan did", p.URI)
	}
	return table.Open(ctx, p.URI, p.Local.Access)
}

// DataDirs returns the URIs of the folders that the plan's writers use.
func (p *Plan) DataDirs() []string {
	dirs := make([]string, max(len(p.Targets), 1))
	for i := range dirs {
		dirs[i] = p.dataDir(p.target(uint64(i)))
	}
	return dirs
}

// FileURI returns the location of a file that one of the plan's writers made.
func (p *Plan) FileURI(file File) string { return location.Join(p.dataDir(p.baseOf(file)), file.Name) }

func (p *Plan) baseOf(file File) *Base {
	if file.BaseID == nil {
		return nil
	}
	return findBase(p.Targets, *file.BaseID)
}

func (p *Plan) dataDir(base *Base) string {
	switch {
	case base == nil:
		return location.Join(p.URI, manifest.DataDir)
	case base.IsDatasetRoot:
		return location.Join(base.Path, manifest.DataDir)
	}
	return location.Join(base.Path)
}
